//go:build unix

package export

import (
	"io/fs"
	"os"
	"syscall"
)

// copyPermissions gives file the mode, group and owner of previous. If the group cannot be set, file's own group gets no access.
func copyPermissions(file *os.File, previous fs.FileInfo) error {
	mode, stat := previous.Mode().Perm(), previous.Sys().(*syscall.Stat_t)
	if file.Chown(-1, int(stat.Gid)) != nil {
		mode &^= 0o070
	}
	err := file.Chmod(mode)
	_ = file.Chown(int(stat.Uid), -1) // Only root can change the owner.
	return err
}
