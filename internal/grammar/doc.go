// Package grammar says which tokens may come next, so that a reply matches a JSON Schema, a regular expression, a
// GBNF grammar, or any composition of them. It is written here because no Go port of llguidance or XGrammar exists.
//
// An [Expr] describes the text. [Compile] turns it into a graph of terms, which are regular expressions that may
// refer to each other in cycles. A [Matcher] holds one term: the text that is still to come. Reading a character
// replaces that term with its Brzozowski derivative. Derivatives are interned and remember their own derivatives, so
// they are the states of an automaton that is built only where sequences go. A term carries the parser's stack as its
// tail, and an ambiguous text is a choice whose branches share their parts, so there is no separate lexer or parser.
//
// A state's mask comes from walking a trie of the vocabulary through that automaton, and is kept with the state.
// Inside a string, where most tokens fit, a precomputed slice of the vocabulary replaces most of the walk.
//
// The automaton reads characters rather than bytes, which keeps UTF-8 out of the terms. A token that ends inside a
// character is allowed if some character that it could begin is.
package grammar
