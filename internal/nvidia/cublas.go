package nvidia

import (
	"path/filepath"
	"unsafe"

	"github.com/hotseat/hotseat/internal/dtype"
)

// CuBLAS is the library of that name.
type CuBLAS struct{ lib *library }

// OpenCuBLAS loads cuBLAS, which takes a tenth of a second.
func OpenCuBLAS(path string) (*CuBLAS, error) {
	lib, err := open(path, "libcublasLt.so"+filepath.Ext(path))
	if err != nil {
		return nil, err
	}
	lib.describeWith("cublasGetStatusString")
	return &CuBLAS{lib}, nil
}

// Multiplier multiplies matrices in one context.
type Multiplier struct {
	lib       *library
	handle    uintptr
	stream    *Stream
	workspace Address
	one, zero float32
}

// WorkspaceBytes is the scratch memory that a Multiplier needs.
const WorkspaceBytes = 32 << 20

// Multiplier makes one for the current context. SetWorkspace must come before its first product.
func (b *CuBLAS) Multiplier() (*Multiplier, error) {
	const disallowReducedPrecisionReduction = 16
	m := &Multiplier{lib: b.lib, one: 1}
	if err := b.lib.call("cublasCreate_v2", uintptr(unsafe.Pointer(&m.handle))); err != nil {
		return nil, err
	}
	return m, b.lib.call("cublasSetMathMode", m.handle, disallowReducedPrecisionReduction)
}

// SetWorkspace gives the products that follow their WorkspaceBytes of scratch memory.
func (m *Multiplier) SetWorkspace(at Address) { m.workspace, m.stream = at, nil }

// Product is Out[Rows, N] = X[Rows, K] · Weight[N, K]ᵀ, summed in float32. All are dense, by rows.
type Product struct {
	Out, X, Weight Address
	Rows, N, K     int
	Type, OutType  dtype.Type
	Add            bool // Adds to Out, in place of overwriting it.
}

// Multiply queues a product.
func (m *Multiplier) Multiply(s *Stream, p Product) {
	const plain, transposed, compute32F, anyAlgorithm = 0, 1, 68, 0xffffffff
	if m.stream != s {
		m.stream = s
		s.call(m.lib, "cublasSetStream_v2", m.handle, s.handle)
		s.call(m.lib, "cublasSetWorkspace_v2", m.handle, uintptr(m.workspace), WorkspaceBytes)
	}
	code := [...]uintptr{dtype.Float32: 0, dtype.Float16: 2, dtype.BFloat16: 14}
	keep := &m.zero
	if p.Add {
		keep = &m.one
	}
	// cuBLAS goes by columns, so it computes the transpose: Weight · Xᵀ.
	s.call(m.lib, "cublasGemmEx", m.handle, transposed, plain, uintptr(p.N), uintptr(p.Rows), uintptr(p.K),
		uintptr(unsafe.Pointer(&m.one)), uintptr(p.Weight), code[p.Type], uintptr(p.K), uintptr(p.X), code[p.Type], uintptr(p.K),
		uintptr(unsafe.Pointer(keep)), uintptr(p.Out), code[p.OutType], uintptr(p.N), compute32F, anyAlgorithm)
}

// Close frees what cuBLAS allocated.
func (m *Multiplier) Close() error { return m.lib.call("cublasDestroy_v2", m.handle) }
