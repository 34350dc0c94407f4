package kernel

import "golang.org/x/sys/cpu"

func native() (sets []*Set) {
	x86 := &cpu.X86
	if x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL {
		if x86.HasAVX512BF16 {
			sets = append(sets, avx512bf16())
		}
		sets = append(sets, avx512())
	}
	if x86.HasAVX2 && x86.HasFMA { // No processor has these without F16C.
		sets = append(sets, avx2())
	}
	return sets
}

// Pause tells the processor that the caller is spinning, for some tens of nanoseconds.
func Pause()
