package export

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
)

const temporaryPattern = ".gateway-export-*"

// writeAtomically calls write with a temporary file, and publishes it only if write succeeds. It replaces the file at path
// by renaming. It copies to stdout if path is "" or the same file, and to path if that is a device or a pipe.
func writeAtomically(path string, stdout io.Writer, write func(io.Writer) error) error {
	copyTo := func(destination io.Writer) error {
		return writeAndPublish("", write, func(content io.Reader) error {
			_, err := io.Copy(destination, content)
			return err
		})
	}
	previous, statErr := os.Stat(path)
	if path == "" || isSameFile(stdout, previous) { // Renaming would discard what `>>` was meant to keep.
		return copyTo(stdout)
	}
	if statErr == nil { // Renaming would also replace a read-only file.
		destination, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return fmt.Errorf("--output: %w", err)
		}
		if !previous.Mode().IsRegular() {
			return errors.Join(copyTo(destination), destination.Close())
		}
		_ = destination.Close()
	}
	target, err := resolveSymlinks(path)
	if err != nil {
		return fmt.Errorf("--output: cannot create %s: %w", path, err)
	}
	return writeAndPublish(filepath.Dir(target), write, func(content io.Reader) error { return replaceFile(target, previous, content) })
}

func isSameFile(stdout io.Writer, info fs.FileInfo) bool {
	file, isFile := stdout.(*os.File)
	if !isFile {
		return false
	}
	stdoutInfo, err := file.Stat()
	return err == nil && os.SameFile(stdoutInfo, info)
}

// resolveSymlinks is filepath.EvalSymlinks for a path whose last element, or the target of that link, need not exist.
func resolveSymlinks(path string) (string, error) {
	if resolved, err := filepath.EvalSymlinks(path); !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	directory, name := filepath.Split(path)
	directory, err := filepath.EvalSymlinks(directory + ".")
	if err != nil {
		return "", err
	}
	target, err := os.Readlink(path)
	if err != nil {
		return filepath.Join(directory, name), nil //nolint:nilerr // path is not a link.
	}
	if !filepath.IsAbs(target) {
		target = directory + string(filepath.Separator) + target // filepath.Join would resolve ".." before the links.
	}
	return resolveSymlinks(target)
}

// writeAndPublish calls write with a file in directory, and then publish with its content.
// The file is unlinked first, so that a process that is killed meanwhile leaves no partial export.
func writeAndPublish(directory string, write func(io.Writer) error, publish func(io.Reader) error) error {
	file, err := os.CreateTemp(directory, temporaryPattern)
	if err != nil {
		return fmt.Errorf("cannot create a temporary file: %w", err)
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	if err := write(file); err != nil {
		return err
	}
	return publish(io.NewSectionReader(file, 0, math.MaxInt64))
}

// replaceFile renames a file with content to path. It keeps the permissions of previous, which is nil for a new file.
func replaceFile(path string, previous fs.FileInfo, content io.Reader) error {
	file, err := os.CreateTemp(filepath.Dir(path), temporaryPattern)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) // It fails after the rename.
	if _, err = io.Copy(file, content); err == nil && previous != nil {
		err = copyPermissions(file, previous)
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
