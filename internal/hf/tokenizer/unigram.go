package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// unknownPenalty is how far below the worst token SentencePiece scores an unknown character.
const unknownPenalty = 10

// unigram encodes a word as the tokens whose scores, which are log probabilities, have the largest sum.
type unigram struct {
	*vocabulary
	scores   []float64 // by id
	longest  int       // characters of a token
	bytes    *byteTokens
	unk      int32
	unkScore float64
}

func newUnigram(m *model, v *vocabulary) (*unigram, error) {
	if m.UnkID == nil || *m.UnkID < 0 || *m.UnkID >= len(m.scores) {
		return nil, unusable("its Unigram model has no unk_id within a vocabulary of tokens and scores")
	}
	longest, err := v.longest()
	return &unigram{v, m.scores, longest, v.byteTokens(m.ByteFallback), int32(*m.UnkID), slices.Min(m.scores) - unknownPenalty}, err
}

// A path is the best way found so far to spell a word up to some byte.
type path struct {
	score  float64
	id     int32 // of its last token
	length int32 // bytes of that token; 0 until there is a path
}

func (u *unigram) encode(ids []int, word string, s *scratch) []int {
	s.paths = slices.Grow(s.paths[:0], len(word)+1)[:len(word)+1]
	paths := s.paths
	clear(paths)
	u.search(paths, word)

	// The best path is read from its end, so its ids are appended backwards and then turned round.
	first := len(ids)
	for end := len(word); end > 0; {
		id, start := paths[end].id, end-int(paths[end].length)
		if id == u.unk {
			for start > 0 && paths[start].id == u.unk { // A run of unknown characters is one token.
				start -= int(paths[start].length)
			}
			id = u.id(word[start:end])
		}
		switch {
		case id >= 0:
			ids = append(ids, int(id))
		case u.bytes.cover(word[start:end]):
			for i := end - 1; i >= start; i-- {
				ids = append(ids, int(u.bytes[word[i]]))
			}
		default:
			ids = append(ids, int(u.unk))
		}
		end = start
	}
	slices.Reverse(ids[first:])
	return ids
}

// search is Viterbi's: it extends the best path to each character by every token that starts there.
// Among equal paths the first one found stays.
func (u *unigram) search(paths []path, word string) {
	for start := range word {
		for end, chars := start, 0; end < len(word) && chars < u.longest; chars++ {
			_, size := utf8.DecodeRuneInString(word[end:])
			end += size
			next := path{score: paths[start].score, id: u.id(word[start:end]), length: int32(end - start)}
			switch {
			case next.id >= 0:
				next.score += u.scores[next.id]
			case chars == 0:
				next.id, next.score = u.unk, next.score+u.unkScore
			default:
				continue
			}
			if best := &paths[end]; best.length == 0 || next.score > best.score {
				*best = next
			}
		}
	}
}
