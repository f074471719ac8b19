package databasetest

import (
	"os"
	"os/exec"
	"syscall"
)

// nobodyID is the user and group id of "nobody".
const nobodyID = 65534

// dropRoot makes cmd run as "nobody", who then owns cmd.Dir, if this process is root. PostgreSQL refuses to run as root.
func dropRoot(cmd *exec.Cmd) error {
	if os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobodyID, Gid: nobodyID}
	return os.Chown(cmd.Dir, nobodyID, nobodyID)
}
