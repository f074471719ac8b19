//go:build unix

package export

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func writeRow(file io.Writer) error {
	_, err := io.WriteString(file, "row\n")
	return err
}

func createPreviousFile(t *testing.T, mode fs.FileMode) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "review.csv")
	if err := os.WriteFile(path, []byte("previous\n"), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func assertContent(t *testing.T, path, expected string) {
	t.Helper()
	if content, err := os.ReadFile(path); string(content) != expected {
		t.Errorf("got %q and the error %v; expected %q", content, err, expected)
	}
}

func TestOutputThatIsStandardOutputIsAppendedTo(t *testing.T) {
	path := createPreviousFile(t, 0o600)
	stdout, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	link := path + ".link" // like /dev/stdout
	if err := errors.Join(err, os.Symlink(path, link), writeAtomically(link, stdout, writeRow), stdout.Close()); err != nil {
		t.Fatal(err)
	}
	assertContent(t, path, "previous\nrow\n")
}

func TestOutputFollowsADanglingSymlink(t *testing.T) {
	directory := t.TempDir()
	link := filepath.Join(directory, "latest.csv")
	if err := errors.Join(os.Symlink("2027.csv", link), writeAtomically(link, nil, writeRow)); err != nil {
		t.Fatal(err)
	}
	assertContent(t, filepath.Join(directory, "2027.csv"), "row\n")
	cycle := filepath.Join(directory, "cycle.csv")
	if err := os.Symlink("cycle.csv", cycle); err != nil || writeAtomically(cycle, nil, writeRow) == nil {
		t.Errorf("a cyclic link was replaced, or not created: %v", err)
	}
}

func TestPartialExportHasNoDirectoryEntry(t *testing.T) {
	directory := t.TempDir()
	t.Setenv("TMPDIR", directory)
	for _, path := range []string{"", filepath.Join(directory, "review.csv")} {
		if err := writeAtomically(path, io.Discard, func(io.Writer) error {
			entries, err := os.ReadDir(directory)
			if len(entries) > 0 {
				t.Errorf("--output %q: SIGKILL would leave %v", path, entries)
			}
			return err
		}); err != nil {
			t.Error(err)
		}
	}
}

func TestReadOnlyOutputIsUnchanged(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can write any file")
	}
	path := createPreviousFile(t, 0o400)
	if err := writeAtomically(path, nil, writeRow); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got the error %v", err)
	}
	assertContent(t, path, "previous\n")
}

func TestOutputKeepsItsOwnerAndGroup(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can change a file's owner")
	}
	path := createPreviousFile(t, 0o600)
	var stat syscall.Stat_t
	if err := errors.Join(os.Chown(path, 1234, 5678), writeAtomically(path, nil, writeRow), syscall.Stat(path, &stat)); err != nil || stat.Uid != 1234 || stat.Gid != 5678 {
		t.Errorf("got the owner %d:%d and the error %v", stat.Uid, stat.Gid, err)
	}
}
