package cpu

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
)

// slots is what the device remembers of the running sequences between steps.
type slots struct {
	last      []int    // The token last sampled for each.
	histories []uint16 // [slot, token]
	vocab     int
}

// A token's history is whether the prompt has it, above a count of it in the output.
const (
	inPrompt = 1 << 15
	maxCount = inPrompt - 1
)

func newSlots(histories []byte, count, vocab int) slots {
	return slots{last: make([]int, count), histories: kernel.View[uint16](histories), vocab: vocab}
}

func (s *slots) history(slot int) []uint16 { return s.histories[slot*s.vocab:][:s.vocab] }

func (s *slots) restore(histories []device.History) {
	for _, h := range histories {
		history := s.history(h.Slot)
		clear(history)
		for _, token := range h.Prompt {
			history[token] = inPrompt
		}
		for _, token := range h.Output {
			s.count(h.Slot, token)
		}
	}
}

func (s *slots) count(slot, token int) {
	if history := s.history(slot); history[token]&maxCount < maxCount {
		history[token]++
	}
}

func (s *slots) penalize(logits []float32, slot int, by *device.Sampling) {
	for token, seen := range s.history(slot) {
		if seen == 0 {
			continue
		}
		if logits[token] > 0 {
			logits[token] /= by.Repetition
		} else {
			logits[token] *= by.Repetition
		}
		if count := seen & maxCount; count > 0 {
			logits[token] -= by.Frequency*float32(count) + by.Presence
		}
	}
}
