package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	bentoDirectory    = "test/bench/peers/bento"
	handlerPackage    = "test/bench/handler"
	copyPackage       = "test/bench/peers/copy"
	directPackage     = "test/bench/peers/direct"
	testdataDirectory = "test/bench/testdata"
	parallelDirectory = "test/bench/peers/parallel-consumer"
)

// weirPackages are the commands that differ between builds of Weir.
var weirPackages = []string{proc.StagePackage, proc.WorkerPackage, handlerPackage}

// buildContenders builds the working tree's commands into the cache, and the peers that trials
// use.
func buildContenders(ctx context.Context, cache string, builder *proc.Builder, trials []*trial) error {
	isNeeded := func(kind string) bool {
		return slices.ContainsFunc(trials, func(t *trial) bool { return t.kind == kind })
	}
	err := builder.BuildAll(ctx, slices.Concat(weirPackages, []string{proc.BrokerPackage, copyPackage, directPackage})...)
	if err == nil && isNeeded(kindBento) {
		err = buildPeer(cache, kindBento, bentoDirectory, []string{"go.mod", "main.go"}, func(outputDirectory string) error {
			_, err := proc.RunCommand(ctx, "go", "build", "-C", bentoDirectory, "-buildvcs=false", "-o", outputDirectory+"/", ".")
			return err
		})
	}
	if err == nil && isNeeded(kindParallel) {
		err = buildPeer(cache, kindParallel, parallelDirectory, []string{"pom.xml", "Bridge.java"}, func(outputDirectory string) error {
			_, err := proc.RunCommand(ctx, "mvn", "-q", "-B", "-f", parallelDirectory+"/pom.xml", "dependency:copy-dependencies",
				"-DincludeScope=runtime", "-DoutputDirectory="+outputDirectory)
			if err == nil {
				_, err = proc.RunCommand(ctx, "javac", "-cp", outputDirectory+"/*", "-d", outputDirectory, parallelDirectory+"/Bridge.java")
			}
			return err
		})
	}
	return err
}

// buildPeer calls compile with an empty output directory, unless the cached build has the same
// source digest.
func buildPeer(cache, kind, sourceDirectory string, sources []string, compile func(outputDirectory string) error) error {
	digest := sha256.New()
	for _, name := range sources {
		source, err := os.ReadFile(filepath.Join(sourceDirectory, name))
		if err != nil {
			return err
		}
		digest.Write(source)
	}
	outputDirectory := filepath.Join(cache, kind)
	marker := filepath.Join(outputDirectory, fmt.Sprintf("built-%x", digest.Sum(nil)))
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	log.Printf("Building %s into %s.", kind, outputDirectory)
	if err := os.RemoveAll(outputDirectory); err != nil {
		return err
	}
	if err := compile(outputDirectory); err != nil {
		return fmt.Errorf("%w\n(use --contenders to exclude %s)", err, kind)
	}
	return writeFile(marker, "")
}
