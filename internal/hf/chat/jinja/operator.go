package jinja

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// number gives the value of a bool, int or float.
func number(v any) (float64, bool) {
	switch v := v.(type) {
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	case int:
		return float64(v), true
	case float64:
		return v, true
	}
	return 0, false
}

// compute is the function of that name, with its cost.
func (b *budget) compute(left any, operator string, right any) any {
	if operator == "~" {
		left, right = b.str(left), b.str(right)
	}
	result := compute(left, operator, right)
	if b.skim(result); operator == "%" {
		b.scan(left, result)
	}
	return result
}

// compute applies an operator other than a comparison.
func compute(a any, operator string, b any) any {
	x, xOK := number(a)
	y, yOK := number(b)
	switch {
	case operator == "~", operator == "+" && is[string](a) && is[string](b):
		left, right := str(a), str(b)
		checkLength(len(left) + len(right))
		return left + right
	case xOK && yOK:
		result := arithmetic(x, operator, y)
		if is[float64](a) || is[float64](b) || operator == "/" || operator == "**" && y < 0 {
			return result
		}
		return integer(result)
	case operator == "+" && is[[]any](a) && is[[]any](b):
		checkItems(length(a) + length(b))
		return slices.Concat(iterate(a), iterate(b))
	case operator == "*" && is[int](a):
		return repeat(b, a.(int))
	case operator == "*" && is[int](b):
		return repeat(a, b.(int))
	case operator == "%" && is[string](a):
		if values, ok := b.([]any); ok {
			return percent(a.(string), values)
		}
		return percent(a.(string), []any{b})
	}
	fail("can't apply %s to %s and %s", operator, describe(a), describe(b))
	return nil
}

// integer truncates f, within the range where floats are exact.
func integer(f float64) int {
	if math.IsNaN(f) || math.Abs(f) >= 1<<53 {
		fail("the integer %g is too large", f)
	}
	return int(f)
}

func arithmetic(x float64, operator string, y float64) float64 {
	switch operator {
	case "+":
		return x + y
	case "-":
		return x - y
	case "*":
		return x * y
	case "**":
		return math.Pow(x, y)
	}
	if y == 0 {
		fail("division by zero")
	}
	switch operator {
	case "/":
		return x / y
	case "//":
		return math.Floor(x / y)
	}
	remainder := math.Mod(x, y)
	if remainder*y < 0 { // Python's takes the divisor's sign.
		remainder += y
	}
	return remainder
}

func repeat(v any, count int) any {
	count = min(max(count, 0), maxLength+1)
	if s, ok := v.(string); ok {
		checkLength(len(s) * count)
		return strings.Repeat(s, count)
	}
	items := as[[]any](v)
	checkItems(len(items) * count)
	return slices.Repeat(items, count)
}

// holds applies a comparison.
func (b *budget) holds(x any, operator string, y any) bool {
	switch operator {
	case "==":
		return b.equal(x, y, 0)
	case "!=":
		return !b.equal(x, y, 0)
	case "in":
		return b.contains(y, x)
	case "not in":
		return !b.contains(y, x)
	}
	sign := b.order(x, y, 0)
	return sign < 0 && operator[0] == '<' || sign > 0 && operator[0] == '>' || sign == 0 && strings.HasSuffix(operator, "=")
}

func (b *budget) contains(container, v any) bool {
	if s, ok := container.(string); ok {
		b.skim(container)
		return strings.Contains(s, as[string](v))
	}
	return slices.ContainsFunc(iterate(container), func(item any) bool { return b.equal(item, v, 0) })
}

// visit charges for one value of a comparison. Lists that share their parts can hide very many.
func (b *budget) visit(v any, depth int) {
	text, _ := v.(string)
	b.spend(1 + len(text)/copiedBytes)
	checkDepth(depth)
}

func (b *budget) equal(x, y any, depth int) bool {
	b.visit(x, depth)
	same := func(x, y any) bool { return b.equal(x, y, depth+1) }
	switch x := x.(type) {
	case bool, int, float64:
		m, _ := number(x)
		n, ok := number(y)
		return ok && m == n
	case undefined:
		return is[undefined](y)
	case []any:
		other, ok := y.([]any)
		return ok && slices.EqualFunc(x, other, same)
	case *Dict:
		other, ok := y.(*Dict)
		return ok && len(x.keys) == len(other.keys) && !slices.ContainsFunc(x.keys, func(key any) bool {
			v, ok := other.Get(key)
			return !ok || !same(x.values[key], v)
		})
	case function:
		return false
	}
	return x == y
}

func (b *budget) order(x, y any, depth int) int {
	b.visit(x, depth)
	m, xOK := number(x)
	n, yOK := number(y)
	switch {
	case xOK && yOK:
		return cmp.Compare(m, n)
	case is[string](x) && is[string](y):
		return cmp.Compare(x.(string), y.(string))
	case is[[]any](x) && is[[]any](y):
		return slices.CompareFunc(iterate(x), iterate(y), func(x, y any) int { return b.order(x, y, depth+1) })
	}
	fail("can't order %s and %s", describe(x), describe(y))
	return 0
}
