package text

import (
	"math"
	"strings"
)

var nameSeparators = strings.NewReplacer("_", "", "-", "")

// NormalizeName returns name in upper case, without hyphens and underscores.
func NormalizeName(name string) string { return nameSeparators.Replace(strings.ToUpper(name)) }

// FindNearestName returns the first candidate with the lowest edit distance from name,
// after NormalizeName.
func FindNearestName(name string, candidates []string) (nearest string, minDistance int) {
	name, minDistance = NormalizeName(name), math.MaxInt
	for _, candidate := range candidates {
		if distance := computeEditDistance(name, NormalizeName(candidate)); distance < minDistance {
			nearest, minDistance = candidate, distance
		}
	}
	return nearest, minDistance
}

// computeEditDistance counts the insertions, deletions, substitutions and
// adjacent transpositions that turn a into b.
func computeEditDistance(a, b string) int {
	distances := make([][]int, len(a)+1)
	for i := range distances {
		distances[i] = make([]int, len(b)+1)
		for j := range distances[i] {
			switch {
			case i == 0 || j == 0:
				distances[i][j] = i + j
			case a[i-1] == b[j-1]:
				distances[i][j] = distances[i-1][j-1]
			default:
				distances[i][j] = 1 + min(distances[i-1][j], distances[i][j-1], distances[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					distances[i][j] = min(distances[i][j], distances[i-2][j-2]+1)
				}
			}
		}
	}
	return distances[len(a)][len(b)]
}
