package loader

// transposeWords unpacks GPTQ's values. Each stored word holds successive values of one row, and its neighbours those of the next rows.
func transposeWords(tile []byte, s *slab) {
	src, dst := as[uint32](s.at(s.top, s.left)), as[uint32](tile)
	rows, width, pitch := s.rows(), s.cols()/s.Weave, s.Length
	// A block's part of the tile stays in the first cache, while each stored cache line is used up at once.
	const block = 64
	for top := 0; top < rows; top += block {
		n, col := min(block, rows-top), 0
		for ; col+4 <= width; col += 4 {
			in := src[col*pitch+top:]
			interleave(dst[top*width+col:], width, in[:n], in[pitch:], in[2*pitch:], in[3*pitch:])
		}
		for ; col < width; col++ {
			for row, word := range src[col*pitch+top:][:n] {
				dst[(top+row)*width+col] = word
			}
		}
	}
}

// interleave makes four lines the first four columns of dst.
func interleave(dst []uint32, stride int, a, b, c, d []uint32) {
	b, c, d = b[:len(a)], c[:len(a)], d[:len(a)]
	for i := range a {
		out := (*[4]uint32)(dst[i*stride:])
		out[0], out[1], out[2], out[3] = a[i], b[i], c[i], d[i]
	}
}

// transposeNibbles unpacks AWQ's values. Each stored word holds one column's values of eight rows, so
// the words of eight lines are a square of nibbles, which transposes into a word for each of those rows.
func transposeNibbles(tile []byte, s *slab) {
	const side = 16 // The rows of two squares, which move together.
	width, pitch := s.cols()/2, s.Length/2
	top := min((s.top+side-1)/side*side, s.bottom)
	bottom := max(s.bottom/side*side, top)
	var squares nibbleBlock
	for row := top; row < bottom; row += len(squares) {
		rows := min(len(squares), bottom-row)
		for col := 0; col < s.cols(); col += 8 * blockWords {
			words, in := min(blockWords, (s.cols()-col)/8), s.at(row, s.left+col)
			for word := range words {
				squares.transpose(word, in[8*word*pitch:], pitch, rows/side)
			}
			for i := range rows {
				copy(as[uint32](tile[(row+i-s.top)*width+col/2:]), squares[i][:words])
			}
		}
	}
	for _, ragged := range [][2]int{{s.top, top}, {bottom, s.bottom}} {
		for row := ragged[0]; row < ragged[1]; row++ {
			in, shift := s.at(row, s.left), s.rowIndex(row)%2*4
			for i := range width {
				tile[(row-s.top)*width+i] = in[2*i*pitch]>>shift&15 | in[(2*i+1)*pitch]>>shift<<4
			}
		}
	}
}

// A nibbleBlock is as many rows as a stored cache line has, each a cache line of the tile. Going through
// one uses each cache line once, where strides that are powers of two would have them evict each other.
type nibbleBlock [128][blockWords]uint32

const blockWords = 16

// transpose fills one word of its rows from so many pairs of squares, which lie side by side in eight lines.
func (block *nibbleBlock) transpose(word int, src []byte, pitch, pairs int) {
	var lines [8][8]uint64
	for i := range lines {
		copy(lines[i][:pairs], as[uint64](src[i*pitch:]))
	}
	word &= blockWords - 1
	for pair := range min(pairs, 8) {
		load := func(line int) uint64 { return lines[line][pair] }
		rows := (*[16][blockWords]uint32)(block[16*pair:])
		a, b, c, d, e, f, g, h := load(0), load(1), load(2), load(3), load(4), load(5), load(6), load(7)
		const nibbles, bytes, halves = 0x0f0f0f0f0f0f0f0f, 0x00ff00ff00ff00ff, 0x0000ffff0000ffff
		a, b = exchange(a, b, 4, nibbles)
		c, d = exchange(c, d, 4, nibbles)
		e, f = exchange(e, f, 4, nibbles)
		g, h = exchange(g, h, 4, nibbles)
		a, c = exchange(a, c, 8, bytes)
		b, d = exchange(b, d, 8, bytes)
		e, g = exchange(e, g, 8, bytes)
		f, h = exchange(f, h, 8, bytes)
		a, e = exchange(a, e, 16, halves)
		b, f = exchange(b, f, 16, halves)
		c, g = exchange(c, g, 16, halves)
		d, h = exchange(d, h, 16, halves)
		store := func(row int, words uint64) { rows[row][word], rows[row+8][word] = uint32(words), uint32(words>>32) }
		store(0, a)
		store(2, b)
		store(4, c)
		store(6, d)
		store(1, e)
		store(3, f)
		store(5, g)
		store(7, h)
	}
}

// exchange swaps the odd fields of x, which are so many bits wide, with the even fields of y.
func exchange(x, y uint64, bits uint, even uint64) (uint64, uint64) {
	differ := (x>>bits ^ y) & even
	return x ^ differ<<bits, y ^ differ
}
