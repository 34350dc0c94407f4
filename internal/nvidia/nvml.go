package nvidia

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// monitor is NVML, which describes cards without making a context on them. It
// is nil where NVML is missing.
type monitor struct{ lib *library }

func openMonitor() *monitor {
	lib, err := open("libnvidia-ml.so.1")
	if err != nil {
		return nil
	}
	lib.describeWith("nvmlErrorString")
	if lib.call("nvmlInit_v2") != nil {
		return nil
	}
	return &monitor{lib}
}

func (m *monitor) driverVersion() string {
	var version [96]byte
	if m == nil || m.lib.call("nvmlSystemGetDriverVersion", uintptr(unsafe.Pointer(&version)), uintptr(len(version))) != nil {
		return "unknown version"
	}
	return unix.ByteSliceToString(version[:])
}

// wholeCards lists every card in the order of the bus. It gives none if any
// can't be read, which includes those with unified memory, or is cut into MIG instances,
// or is a virtual GPU, since only the driver knows whether one of those has virtual memory.
func (m *monitor) wholeCards() []Card {
	var count uint32
	if m == nil || m.lib.call("nvmlDeviceGetCount_v2", uintptr(unsafe.Pointer(&count))) != nil {
		return nil
	}
	cards := make([]Card, count)
	for i := range cards {
		var (
			handle           uintptr
			name, uuid       [96]byte
			major, minor     int32
			mig, pendingMode uint32
			virtualization   uint32
		)
		if m.lib.call("nvmlDeviceGetHandleByIndex_v2", uintptr(i), uintptr(unsafe.Pointer(&handle))) != nil {
			return nil
		}
		_ = m.lib.call("nvmlDeviceGetMigMode", handle, uintptr(unsafe.Pointer(&mig)), uintptr(unsafe.Pointer(&pendingMode))) // Most cards have none.
		const virtualGPU = 2
		_ = m.lib.call("nvmlDeviceGetVirtualizationMode", handle, uintptr(unsafe.Pointer(&virtualization)))
		if mig != 0 || virtualization == virtualGPU || errors.Join(
			m.lib.call("nvmlDeviceGetName", handle, uintptr(unsafe.Pointer(&name)), uintptr(len(name))),
			m.lib.call("nvmlDeviceGetUUID", handle, uintptr(unsafe.Pointer(&uuid)), uintptr(len(uuid))),
			m.lib.call("nvmlDeviceGetCudaComputeCapability", handle, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor))),
			m.memory(handle, &cards[i]),
		) != nil {
			return nil
		}
		cards[i].Name, cards[i].UUID = unix.ByteSliceToString(name[:]), unix.ByteSliceToString(uuid[:])
		cards[i].Arch = int(10*major + minor)
		cards[i].Problem = tooOld(cards[i].Name, cards[i].Arch)
	}
	return cards
}

// card describes a GPU that the driver listed. Without NVML it is taken to be empty.
func (m *monitor) card(gpu GPU) Card {
	card := Card{UUID: "GPU-" + gpu.uuid, Name: gpu.Name, Arch: gpu.Arch, Usable: gpu.Bytes, Free: gpu.Bytes, Problem: tooOld(gpu.Name, gpu.Arch)}
	card.Unified, card.Fixed = gpu.integrated(), !gpu.VirtualMemory
	for _, uuid := range []string{"GPU-" + gpu.uuid, "MIG-" + gpu.uuid} {
		var handle uintptr
		if m != nil && m.lib.call("nvmlDeviceGetHandleByUUID", uintptr(unsafe.Pointer(cString(uuid))), uintptr(unsafe.Pointer(&handle))) == nil {
			card.UUID = uuid
			_ = m.memory(handle, &card)
			break
		}
	}
	return card
}

// integrated reports whether the GPU has no memory but the host's, as on DGX Spark and Jetson.
func (g GPU) integrated() bool {
	const attribute = 18
	var is int32
	return g.lib.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&is)), attribute, uintptr(g.handle)) == nil && is != 0
}

func (m *monitor) memory(handle uintptr, card *Card) error {
	var memory struct{ version, total, reserved, free, used int64 }
	memory.version = 2<<24 | int64(unsafe.Sizeof(memory))
	err := m.lib.call("nvmlDeviceGetMemoryInfo_v2", handle, uintptr(unsafe.Pointer(&memory)))
	if err == nil {
		card.Usable, card.Free = memory.total-memory.reserved, memory.free
	}
	return err
}
