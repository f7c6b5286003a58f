package tokens

import "unicode"

// class is a kind of character.
type class uint8

const (
	newline class = iota
	space
	tab   // any other white space
	lower // also a letter of a script without case
	upper
	digit
	symbol
	apostrophe

	classBits, classMask = 3, 1<<classBits - 1
)

// classes has the class of each character of the basic plane.
var classes = func() (table [1 << 16]class) {
	for r := range table {
		table[r] = symbol
	}
	for characters, kind := range map[*unicode.RangeTable]class{
		unicode.Ll: lower, unicode.Lu: upper, unicode.Lt: upper, unicode.Lm: lower, unicode.Lo: lower,
		unicode.M: lower, unicode.N: digit, unicode.White_Space: tab,
	} {
		for _, run := range characters.R16 {
			for r := int(run.Lo); r <= int(run.Hi); r += int(run.Stride) {
				table[r] = kind
			}
		}
	}
	table['\n'], table['\r'], table[' '], table['\''] = newline, newline, space, apostrophe
	return table
}()

// startsPiece says whether a character starts a piece, which no token reaches beyond: a word with the character before
// it, a number, symbols with the line ends after them, or white space. It goes by the two characters before and the one
// after.
func startsPiece(earlier, before, this, after class) bool {
	isBlank := func(c class) bool { return c <= tab }
	isLetter := func(c class) bool { return c == lower || c == upper }
	joinsSymbol := func(c class) bool { return c == space || c >= symbol }
	switch {
	case this == newline:
		return isLetter(before) || before == digit
	case isBlank(this): // the last of a run starts the next piece
		return !isBlank(before) || before == newline || !isBlank(after)
	case this == digit:
		return before != digit
	case this == apostrophe && isLetter(before) && after == lower:
		return false
	case !isLetter(this):
		return !joinsSymbol(before)
	case before >= symbol:
		return joinsSymbol(earlier)
	default:
		return before == newline || before == digit || before == lower && this == upper
	}
}

// starts is 1 where startsPiece is true, by the classes of four characters in a row.
var starts = func() (table [1 << (4 * classBits)]uint8) {
	for i := range table {
		at := func(back int) class { return class(i >> (back * classBits) & classMask) }
		if startsPiece(at(3), at(2), at(1), at(0)) {
			table[i] = 1
		}
	}
	return table
}()

// split fills in where a text's first pieces end, and returns how many those are. It has no branch that depends on the
// classes, as one would be mispredicted in nearly every word.
func split(text string, ends []int) (count int) {
	var recent uint
	previous := 0
	for i, r := range text {
		recent = recent<<classBits | uint(classes[min(uint32(r), 0xffff)])
		if previous > 0 {
			ends[count] = previous
			if count += int(starts[recent%uint(len(starts))]); count == len(ends) {
				return count
			}
		}
		previous = i
	}
	if previous > 0 && starts[recent<<classBits%uint(len(starts))] == 1 {
		ends[count] = previous
		if count++; count == len(ends) {
			return count
		}
	}
	ends[count] = len(text)
	return count + 1
}

func pieceLength(text string) int {
	var end [1]int
	split(text, end[:])
	return end[0]
}
