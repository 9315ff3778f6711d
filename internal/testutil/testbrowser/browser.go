// Package testbrowser drives headless Chromium for tests.
package testbrowser

import (
	"cmp"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

const defaultTimeout = 30 * time.Second

// A Page is a browser tab. Its methods wait up to defaultTimeout for an element, and then fail the
// test. The embedded rod.Page provides all other operations.
type Page struct {
	*rod.Page
	t testing.TB
}

// Open loads url in a new browser, which is killed at test cleanup. It uses $CHROMIUM or an
// installed browser. If there is none, it skips the test, or fails it when CI=true.
func Open(t testing.TB, url string) *Page {
	t.Helper()
	testtool.SkipUnlessLong(t)
	installed, _ := launcher.LookPath()
	program := cmp.Or(os.Getenv("CHROMIUM"), installed)
	if program == "" {
		const message = "Chromium is not installed: install it, or set CHROMIUM to its path"
		if os.Getenv("CI") == "true" {
			t.Fatal(message)
		}
		t.Skip(message)
	}

	// Chromium refuses to start as root with its sandbox on.
	process := launcher.New().Bin(program).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").Set("hide-scrollbars")
	address, err := process.Launch()
	if err != nil {
		t.Fatalf("start %s: %v", program, err)
	}
	t.Cleanup(func() {
		process.Kill()
		process.Cleanup()
	})
	p := &Page{t: t}
	browser := rod.New().ControlURL(address).NoDefaultDevice()
	p.requireNoError("connect to the browser", browser.Connect())
	p.Page, err = browser.Page(proto.TargetCreateTarget{})
	p.requireNoError("open a tab", err)
	p.Resize(1280, 900)
	p.requireNoError("open "+url, p.Navigate(url))
	return p
}

func (p *Page) requireNoError(operation string, err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("%s: %v", operation, err)
	}
}

func (p *Page) findElement(selector string) *rod.Element {
	p.t.Helper()
	element, err := p.Timeout(defaultTimeout).Element(selector)
	p.requireNoError("find "+selector, err)
	return element
}

// WaitForText waits until the first element that matches selector is visible and contains text.
func (p *Page) WaitForText(selector, text string) {
	p.t.Helper()
	const readTextScript = `s => { const e = document.querySelector(s); return e?.checkVisibility() ? e.textContent : null }`
	visibleText := "nothing"
	for deadline := time.Now().Add(defaultTimeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		// An error means that the page is loading.
		if result, err := p.Timeout(defaultTimeout).Eval(readTextScript, selector); err == nil && !result.Value.Nil() {
			if visibleText = result.Value.Str(); strings.Contains(visibleText, text) {
				return
			}
		}
	}
	p.t.Fatalf("%s has the text %q, expected %q", selector, visibleText, text)
}

// clickScript does the hit test and the click in one task. Mouse events would use coordinates from
// an earlier task, and miss the element if the page had updated its layout since.
const clickScript = `selector => {
	const element = document.querySelector(selector)
	if (!element?.checkVisibility() || element.disabled) return false
	element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" })
	const box = element.getClientRects()[0]
	if (!box || !element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))) return false
	element.focus()
	element.click()
	return true
}`

// Click waits until the first element that matches selector is visible, enabled and not covered, and
// clicks it.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.requireNoError("click "+selector, p.Timeout(defaultTimeout).Wait(rod.Eval(clickScript, selector).ByUser()))
}

// Fill types text into a field.
func (p *Page) Fill(selector, text string) {
	p.t.Helper()
	p.requireNoError("fill "+selector, p.findElement(selector).Input(text))
}

// EvaluateCondition reports whether a JavaScript expression is true now.
func (p *Page) EvaluateCondition(expression string) bool {
	p.t.Helper()
	result, err := p.Timeout(defaultTimeout).Eval("() => Boolean(" + expression + ")")
	p.requireNoError("evaluate "+expression, err)
	return result.Value.Bool()
}

// Resize sets the window's size in CSS pixels.
func (p *Page) Resize(width, height int) {
	p.t.Helper()
	p.requireNoError("resize", p.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: height, DeviceScaleFactor: 1}))
}
