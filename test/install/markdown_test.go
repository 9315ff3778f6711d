package install

import (
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

// A page is a parsed Markdown file.
type page struct {
	path    string              // path is relative to repositoryRoot.
	blocks  map[string][]string // blocks holds the fenced code blocks, by language.
	spans   []string            // spans holds the inline code spans.
	links   []string
	anchors []string
}

var nonAnchorPattern = regexp.MustCompile(`[^\pL\pN _-]`)

func readPage(t testing.TB, path string) page {
	t.Helper()
	source := []byte(readRepositoryFile(t, path))
	p := page{path: path, blocks: map[string][]string{}}
	requireNoError(t, ast.Walk(goldmark.DefaultParser().Parse(text.NewReader(source)), func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			language := string(node.Language(source))
			p.blocks[language] = append(p.blocks[language], string(node.Lines().Value(source)))
		case *ast.CodeSpan:
			var span []byte
			for commandName := node.FirstChild(); commandName != nil; commandName = commandName.NextSibling() {
				span = append(span, commandName.(*ast.Text).Value(source)...)
			}
			p.spans = append(p.spans, string(span))
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			title := nonAnchorPattern.ReplaceAllString(string(node.Lines().Value(source)), "")
			p.anchors = append(p.anchors, strings.ReplaceAll(strings.ToLower(title), " ", "-"))
		}
		return ast.WalkContinue, nil
	}))
	return p
}

// readAllPages returns the project's own Markdown files.
func readAllPages(t testing.TB) []page {
	t.Helper()
	var results []page
	requireNoError(t, fs.WalkDir(os.DirFS(repositoryRoot), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (path[0] == '.' || slices.Contains([]string{"node_modules", ".venv", "target"}, entry.Name())):
			return fs.SkipDir
		case filepath.Ext(path) == ".md":
			results = append(results, readPage(t, path))
		}
		return nil
	}))
	return results
}

// findBlock returns the first fenced block in a language that contains text.
func (p page) findBlock(t testing.TB, language, text string) string {
	t.Helper()
	for _, block := range p.blocks[language] {
		if strings.Contains(block, text) {
			return block
		}
	}
	t.Fatalf("%s has no %s block with %q", p.path, language, text)
	return ""
}

func TestRelativeLinksResolve(t *testing.T) {
	t.Parallel()
	for _, p := range readAllPages(t) {
		for _, stageAddress := range p.links {
			parsed := must(url.Parse(stageAddress))(t)
			if parsed.IsAbs() {
				continue
			}
			target := p.path
			if parsed.Path != "" {
				target = filepath.Join(filepath.Dir(p.path), parsed.Path)
			}
			if _, err := os.Stat(filepath.Join(repositoryRoot, target)); err != nil {
				t.Errorf("%s links to %s, which is missing", p.path, stageAddress)
			} else if parsed.Fragment != "" && filepath.Ext(target) == ".md" && !slices.Contains(readPage(t, target).anchors, parsed.Fragment) {
				t.Errorf("%s links to %s, but %s has no such heading", p.path, stageAddress, target)
			}
		}
	}
}

func TestREADMELinksToEveryPage(t *testing.T) {
	t.Parallel()
	links := readPage(t, "README.md").links
	for _, path := range must(fs.Glob(os.DirFS(repositoryRoot), "docs/*.md"))(t) {
		if !slices.Contains(links, path) {
			t.Errorf("add %s to the README's table of docs", path)
		}
	}
}
