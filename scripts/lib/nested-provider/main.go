// A stand-in for a provider like Boundary's: static itself, it unpacks a gzipped plugin and starts that.
package main

import (
	"compress/gzip"
	"embed"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed plugin-kms.gz
var assets embed.FS

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	plugin := must(io.ReadAll(must(gzip.NewReader(must(assets.Open("plugin-kms.gz"))))))
	path := filepath.Join(must(os.MkdirTemp("", "")), "plugin-kms")
	must(0, os.WriteFile(path, plugin, 0o700))
	command := exec.Command(path)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	must(0, command.Run())
}
