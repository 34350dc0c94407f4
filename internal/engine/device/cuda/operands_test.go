package cuda

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Hopper's warpgroup products run in the background, and read their left side from registers until they end.
// The assembler lets a loop write to those meanwhile. The sums are then wrong only when memory runs
// ahead of the tensor cores, which a test on a card can't bring about at will. So the machine code is read for it.

// disassemble gives a cubin's instructions and labels, a line each.
func disassemble(t *testing.T, cubin []byte) []string {
	tool := os.Getenv("HOTSEAT_TEST_NVDISASM")
	if tool == "" {
		t.Fatal("HOTSEAT_TEST_NVDISASM doesn't name an nvdisasm to read Hopper's kernels with")
	}
	path := filepath.Join(t.TempDir(), "kernel.cubin")
	if err := os.WriteFile(path, cubin, 0o600); err != nil {
		t.Fatal(err)
	}
	listing, err := exec.CommandContext(t.Context(), tool, "--print-code", path).CombinedOutput()
	if err != nil || !strings.Contains(string(listing), "GMMA") {
		t.Fatalf("nvdisasm showed no product: %v: %.200s", err, listing)
	}
	return strings.Split(regexp.MustCompile(`(?m)^\s*(/\*\w+\*/\s*)?`).ReplaceAllString(string(listing), ""), "\n")
}

var (
	heldProduct  = regexp.MustCompile(`^HGMMA\S+ R\d+, R(\d+),`)
	awaitedDepth = regexp.MustCompile(`^WARPGROUP.DEPBAR.LE gsb0, 0x(\d)`)
	branch       = regexp.MustCompile(`\bBRA\b.*\((\S+)\)`)
	destination  = regexp.MustCompile(`^(?:@\S+ )?(\S+) (?:P\w, )?R(\d+)\b`)
)

// overwrittenOperands follows every path from each product until that has been awaited, and describes any write to its left side.
func overwrittenOperands(code []string) (found []string) {
	for start, product := range code {
		match := heldProduct.FindStringSubmatch(product)
		if match == nil {
			continue
		}
		const operandRegisters, deepest = 4, 9
		operand, _ := strconv.Atoi(match[1])
		type place struct{ at, groups int } // So many groups have been committed, from the product's own on.
		seen := map[place]bool{}
		var follow func(p place)
		follow = func(p place) {
			for ; p.at < len(code) && !seen[p]; p.at++ {
				seen[p] = true
				line := code[p.at]
				if wait := awaitedDepth.FindStringSubmatch(line); wait != nil && p.groups > int(wait[1][0]-'0') {
					return
				}
				if first, count := written(line); first < operand+operandRegisters && operand < first+count {
					found = append(found, fmt.Sprintf("%s may run before the end of %s", line, product))
					return
				}
				if strings.Contains(line, "GMMA") && strings.Contains(line, "gsb0") {
					p.groups = min(p.groups+1, deepest)
				}
				if target := branch.FindStringSubmatch(line); target != nil {
					follow(place{slices.Index(code, target[1]+":"), p.groups})
				}
				if strings.HasPrefix(line, "BRA `") || strings.HasPrefix(line, "EXIT") {
					return
				}
			}
		}
		follow(place{at: start})
	}
	return found
}

// written gives the registers that an instruction writes.
func written(instruction string) (first, count int) {
	match := destination.FindStringSubmatch(instruction)
	if match == nil || match[1] == "WARPSYNC" {
		return 0, 0
	}
	first, _ = strconv.Atoi(match[2])
	for _, part := range strings.Split(match[1], ".") {
		switch part {
		case "128", "4", "HMMA":
			return first, 4
		case "64", "2", "WIDE", "CS2R":
			return first, 2
		}
	}
	return first, 1
}

func TestOverwrittenOperandsAreFound(t *testing.T) {
	loop := func(load string, pending int) []string {
		return []string{
			".L_x_1:",
			load,
			"HGMMA.64x64x16.F32.BF16 R24, R56, gdesc[UR8], R24, gsb0 ;",
			fmt.Sprintf("WARPGROUP.DEPBAR.LE gsb0, 0x%d ;", pending),
			"@!P0 BRA `(.L_x_1) ;",
			"EXIT ;",
		}
	}
	for _, c := range []struct {
		load          string
		pending, want int
	}{
		{"LDSM.16.M88.4 R56, [R4] ;", 1, 1},
		{"LDSM.16.M88.4 R56, [R4] ;", 0, 0},
		{"LDSM.16.M88.4 R52, [R56] ;", 1, 0},
		{"@P1 IADD3 R59, R5, 0x2000, R4 ;", 1, 1},
		{"STS.128 [R4], R56 ;", 1, 0},
	} {
		if found := overwrittenOperands(loop(c.load, c.pending)); len(found) != c.want {
			t.Errorf("%s with %d pending: found %q, want %d", c.load, c.pending, found, c.want)
		}
	}
}
