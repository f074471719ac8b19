package child

import "syscall"

// DieWithParent returns attributes that kill a child process when its parent exits, even if a panic or a timeout skips the
// parent's cleanup.
func DieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
