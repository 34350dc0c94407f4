package nvidia

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The oldest that the kernels and the calls made here allow.
const (
	oldestCUDA = 12010
	oldestArch = 80
)

const errorOutOfMemory, errorNoDevice = 2, 100

// Driver is the CUDA driver.
type Driver struct {
	lib *library

	// Version is the newest CUDA that it supports, such as 12020 for 12.2.
	Version int
}

// OpenDriver loads the driver, which is quick. GPUs initializes it, which isn't.
func OpenDriver() (*Driver, error) {
	lib, err := open("libcuda.so.1")
	if err != nil {
		return nil, fmt.Errorf("can't load NVIDIA's driver: install version 535 or newer, or in Docker add --gpus all: %w", err)
	}
	lib.describe = func(code int32) string {
		var words uintptr
		_, _ = lib.value("cuGetErrorString", uintptr(code), uintptr(unsafe.Pointer(&words)))
		return goString(words)
	}
	var version int32
	if err := lib.call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, err
	}
	if version < oldestCUDA {
		return nil, fmt.Errorf("NVIDIA's driver supports only CUDA %d.%d: install version 535 or newer", version/1000, version%1000/10)
	}
	return &Driver{lib: lib, Version: int(version)}, nil
}

// GPU is a card as the driver sees it.
type GPU struct {
	lib    *library
	handle int32
	uuid   string // Without its prefix, which the driver doesn't tell.

	Name            string
	Bytes           int64
	Arch            int // The compute capability, such as 86 for 8.6.
	Multiprocessors int
	SharedBytes     int  // The most shared memory that one multiprocessor can have.
	VirtualMemory   bool // A context can Reserve. Some virtual GPUs' can't.
}

// GPUs lists the cards that this process's CUDA_VISIBLE_DEVICES allows.
func (d *Driver) GPUs() ([]GPU, error) {
	var count int32
	err := d.lib.call("cuInit", 0)
	if failed := (*callError)(nil); errors.As(err, &failed) && failed.code == errorNoDevice {
		return nil, nil
	}
	if err == nil {
		err = d.lib.call("cuDeviceGetCount", uintptr(unsafe.Pointer(&count)))
	}
	gpus := make([]GPU, count)
	for i := 0; i < len(gpus) && err == nil; i++ {
		gpus[i], err = d.gpu(i)
	}
	return gpus, err
}

func (d *Driver) gpu(index int) (GPU, error) {
	const multiprocessorCount, capabilityMajor, capabilityMinor, sharedPerMultiprocessor, virtualMemory = 16, 75, 76, 81, 102
	var (
		gpu                                = GPU{lib: d.lib}
		name                               [256]byte
		id                                 [16]byte
		major, minor, sms, shared, virtual int32
	)
	if err := d.lib.call("cuDeviceGet", uintptr(unsafe.Pointer(&gpu.handle)), uintptr(index)); err != nil {
		return GPU{}, err
	}
	handle := uintptr(gpu.handle)
	err := errors.Join(
		d.lib.call("cuDeviceGetName", uintptr(unsafe.Pointer(&name)), uintptr(len(name)), handle),
		d.lib.call("cuDeviceGetUuid_v2", uintptr(unsafe.Pointer(&id)), handle),
		d.lib.call("cuDeviceTotalMem_v2", uintptr(unsafe.Pointer(&gpu.Bytes)), handle),
		d.lib.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&major)), capabilityMajor, handle),
		d.lib.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&minor)), capabilityMinor, handle),
		d.lib.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&sms)), multiprocessorCount, handle),
		d.lib.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&shared)), sharedPerMultiprocessor, handle),
		d.lib.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&virtual)), virtualMemory, handle),
	)
	gpu.Name, gpu.Arch, gpu.Multiprocessors = unix.ByteSliceToString(name[:]), int(10*major+minor), int(sms)
	gpu.SharedBytes, gpu.VirtualMemory = int(shared), virtual != 0
	gpu.uuid = fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return gpu, err
}

// Is reports whether this is the card with that Card.UUID.
func (g GPU) Is(uuid string) bool { return strings.HasSuffix(uuid, "-"+g.uuid) }
