//go:build !unix

package export

import (
	"io/fs"
	"os"
)

func copyPermissions(file *os.File, previous fs.FileInfo) error {
	return file.Chmod(previous.Mode().Perm())
}
