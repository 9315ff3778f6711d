package expr

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/itchyny/gojq"
)

const (
	// MaxDigits limits the length of a number that is an operand or a result of arithmetic.
	MaxDigits = 1000
	// QuotientDigits is the minimum precision of a quotient with no finite decimal form.
	QuotientDigits = 34
	// decimalSteps is the charge for an operation on big.Rat.
	decimalSteps = 16
	// smallDecimalSteps is the charge for an operation on smallDecimal.
	smallDecimalSteps = 1
)

var (
	errTooManyDigits = fmt.Errorf("a number has more than %d digits", MaxDigits)
	decimalPattern   = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
)

func newTypeError(function string, value any) error {
	return fmt.Errorf("%s cannot be applied to: %s (%s)", function, gojq.TypeOf(value), gojq.Preview(value))
}

func isNumber(value any) bool { return gojq.TypeOf(value) == "number" }

// getSmallInt returns value if it is an integer of less than 32 bits.
func getSmallInt(value any) (int64, bool) {
	switch value := value.(type) {
	case int:
		return int64(value), value > math.MinInt32 && value < math.MaxInt32
	case json.Number:
		if len(value) < 10 && !strings.ContainsAny(string(value), ".eE") {
			integer, err := value.Int64()
			return integer, err == nil
		}
	}
	return 0, false
}

// formatNumber returns a number's decimal text. A float64 stands for its shortest decimal form.
func formatNumber(number any) string {
	if literal, isLiteral := number.(json.Number); isLiteral {
		return string(literal)
	}
	return fmt.Sprint(number)
}

func parseDecimal(number string) (*big.Rat, error) {
	digitCount := len(number)
	if index := strings.IndexAny(number, "eE"); index >= 0 {
		exponent, _ := strconv.ParseInt(number[index+1:], 10, 16) // It saturates.
		digitCount += int(max(exponent, -exponent))
	}
	if digitCount > MaxDigits {
		return nil, errTooManyDigits
	}
	decimal, ok := new(big.Rat).SetString(number)
	if !ok {
		return nil, fmt.Errorf("the number %s is not finite", number)
	}
	return decimal, nil
}

// convertToDecimal returns the exact value of number. function names the caller in a type error.
func (m *meter) convertToDecimal(function string, number any) (*big.Rat, error) {
	if !isNumber(number) {
		return nil, newTypeError(function, number)
	}
	digits := formatNumber(number)
	m.chargeSteps(decimalSteps + len(digits)/4)
	return parseDecimal(digits)
}

// convertFromDecimal returns a jq number without trailing zeros, or an error.
func convertFromDecimal(decimal *big.Rat) any {
	if decimal.IsInt() && decimal.Num().IsInt64() {
		return int(decimal.Num().Int64())
	}
	scale, isExact := decimal.FloatPrec()
	if !isExact {
		leadingZeroCount := (decimal.Denom().BitLen()-decimal.Num().BitLen())/3 + 1
		scale = QuotientDigits
		if new(big.Rat).Abs(decimal).Cmp(big.NewRat(1, 10)) < 0 {
			scale += leadingZeroCount
		}
	}
	digits := decimal.FloatString(scale)
	if len(digits) > MaxDigits {
		return errTooManyDigits
	}
	return json.Number(digits)
}

// applyArithmetic returns the result for two numbers, or an error.
func (m *meter) applyArithmetic(operator gojq.Operator, left, right any) any {
	if result, ok := applySmallArithmetic(operator, left, right); ok {
		m.chargeSteps(smallDecimalSteps)
		return result.trimZeros().convertToValue()
	}
	a, leftErr := m.convertToDecimal("arithmetic", left)
	b, rightErr := m.convertToDecimal("arithmetic", right)
	if err := errors.Join(leftErr, rightErr); err != nil {
		return err
	}
	if operator == gojq.OpMod { // jq truncates the operands of %.
		a.SetInt(roundDecimal(a, "trunc"))
		b.SetInt(roundDecimal(b, "trunc"))
	}
	switch {
	case operator == gojq.OpAdd:
		a.Add(a, b)
	case operator == gojq.OpSub:
		a.Sub(a, b)
	case operator == gojq.OpMul:
		a.Mul(a, b)
	case b.Sign() == 0:
		return errors.New("division by zero")
	case operator == gojq.OpDiv:
		a.Quo(a, b)
	default:
		a.SetInt(new(big.Int).Rem(a.Num(), b.Num()))
	}
	return convertFromDecimal(a)
}

// roundDecimal rounds to an integer as the jq function that mode names.
func roundDecimal(decimal *big.Rat, mode string) *big.Int {
	quotient, remainder := new(big.Int).QuoRem(decimal.Num(), decimal.Denom(), new(big.Int))
	sign := remainder.Sign()
	if roundsAwayFromZero(mode, sign, remainder.Lsh(remainder, 1).CmpAbs(decimal.Denom()), quotient.Bit(0) == 1) {
		quotient.Add(quotient, big.NewInt(int64(sign)))
	}
	return quotient
}

// roundsAwayFromZero reports whether mode increases the magnitude of a truncated quotient. sign
// is the remainder's, and halfOrder compares its magnitude with half of the divisor.
func roundsAwayFromZero(mode string, sign, halfOrder int, isOdd bool) bool {
	return mode == "floor" && sign < 0 || mode == "ceil" && sign > 0 || mode == "round" && halfOrder >= 0 ||
		mode == "rint" && (halfOrder > 0 || halfOrder == 0 && isOdd)
}

// roundNumber returns number with exactly scale decimal places, or an error.
func (m *meter) roundNumber(number, mode, scale any) any {
	modeName, _ := mode.(string)
	placeCount, ok := getSmallInt(scale)
	if !ok || placeCount < 0 || placeCount > QuotientDigits {
		return fmt.Errorf("%s: the number of decimal places must be an integer from 0 to %d", modeName, QuotientDigits)
	}
	if small, ok := getSmallDecimal(number); ok {
		if rounded, ok := small.round(modeName, int(placeCount)); ok {
			m.chargeSteps(smallDecimalSteps)
			return rounded.convertToValue()
		}
	}
	decimal, err := m.convertToDecimal(modeName, number)
	if err != nil {
		return err
	}
	factor := new(big.Int).Exp(big.NewInt(10), big.NewInt(placeCount), nil)
	decimal.SetFrac(roundDecimal(decimal.Mul(decimal, new(big.Rat).SetInt(factor)), modeName), factor)
	if placeCount == 0 {
		return convertFromDecimal(decimal)
	}
	return json.Number(decimal.FloatString(int(placeCount)))
}

// raiseNumber implements pow, exactly if exponent is an integer.
func (m *meter) raiseNumber(base, exponent any) any {
	a, baseErr := m.convertToDecimal("pow", base)
	b, exponentErr := m.convertToDecimal("pow", exponent)
	if err := errors.Join(baseErr, exponentErr); err != nil {
		return err
	}
	x, _ := a.Float64()
	y, _ := b.Float64()
	switch {
	case !b.IsInt():
		return math.Pow(x, y)
	case math.Abs(y)*float64(max(a.Num().BitLen(), a.Denom().BitLen())) > 8*MaxDigits:
		return errTooManyDigits
	case y < 0 && a.Sign() == 0:
		return errors.New("division by zero")
	case y < 0:
		a.Inv(a)
	}
	power := new(big.Int).Abs(b.Num())
	m.chargeSteps(int(power.Int64()))
	return convertFromDecimal(new(big.Rat).SetFrac(new(big.Int).Exp(a.Num(), power, nil), new(big.Int).Exp(a.Denom(), power, nil)))
}

// convertToNumber implements tonumber. Valid JSON keeps its digits.
func convertToNumber(input any) any {
	digits, isString := input.(string)
	switch {
	case isNumber(input):
		return input
	case !isString || !decimalPattern.MatchString(digits):
		return newTypeError("tonumber", input)
	case json.Valid([]byte(digits)):
		return json.Number(digits)
	}
	decimal, err := parseDecimal(digits)
	if err != nil {
		return err
	}
	return convertFromDecimal(decimal)
}

// convertLiteral converts the text of a JSON number.
func convertLiteral(literal any) any {
	digits, _ := literal.(string)
	return json.Number(digits)
}

// checkFloatPrecision returns an error if float64 cannot distinguish a number in value from its neighbours.
func checkFloatPrecision(value any) error {
	switch value := value.(type) {
	case json.Number:
		if !strings.ContainsAny(string(value), ".eE") {
			return nil
		}
		approximation, _ := value.Float64()
		exact, err := parseDecimal(string(value))
		rounded, roundedErr := parseDecimal(formatNumber(approximation))
		if err != nil || roundedErr != nil || exact.Cmp(rounded) != 0 {
			return fmt.Errorf("the number %.40s has too many digits for contains, inside, index or bsearch; use any(.[]; . == x)", value)
		}
	case []any:
		for _, element := range value {
			if err := checkFloatPrecision(element); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, member := range value {
			if err := checkFloatPrecision(member); err != nil {
				return err
			}
		}
	}
	return nil
}

// parseDate returns the Unix time of an RFC 3339 timestamp with its fraction, or nil.
func parseDate(input any) any {
	timestamp, _ := input.(string)
	parsed, err := time.Parse(time.RFC3339Nano, timestamp)
	if err != nil {
		return nil
	}
	seconds := big.NewRat(int64(parsed.Nanosecond()), 1e9)
	return convertFromDecimal(seconds.Add(seconds, big.NewRat(parsed.Unix(), 1)))
}
