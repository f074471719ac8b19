package results

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// FormatMiB formats a size in bytes, as in "1,489 MiB".
func FormatMiB(size float64) string {
	return humanize.Comma(int64(math.Round(size/humanize.MiByte))) + " MiB"
}

// FormatFractionalMiB formats a size in bytes with one decimal, as in "26.3 MiB".
func FormatFractionalMiB(size float64) string { return fmt.Sprintf("%.1f MiB", size/humanize.MiByte) }
