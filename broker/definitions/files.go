package definitions

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// File is a document on disk.
type File struct {
	Path string
	Data []byte
}

// ReadFiles reads a file, or the .json files of a folder in the order of their names. Hidden ones
// are left out, such as those that Kubernetes and macOS add.
func ReadFiles(path string) (files []File, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		data, err := os.ReadFile(path)
		return []File{{path, data}}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && !strings.HasPrefix(name, ".") && strings.EqualFold(filepath.Ext(name), ".json") {
			file := File{Path: filepath.Join(path, name)}
			if file.Data, err = os.ReadFile(file.Path); err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	if files == nil {
		return nil, fmt.Errorf("the folder %q has no .json file", path)
	}
	return files, nil
}
