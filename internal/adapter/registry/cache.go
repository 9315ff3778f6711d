package registry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/record"
)

const (
	maxCacheEntries = 1000
	// errorLifetime is how long an error other than an outage is cached. A registry's replica
	// may learn of a new id late.
	errorLifetime = 5 * time.Second
)

// A cache loads each key once, however many goroutines request it. When it is full it evicts
// an arbitrary entry. Its zero value is empty.
type cache[Key comparable, Value any] struct {
	mu      sync.RWMutex
	entries map[Key]*cacheEntry[Value]
}

type cacheEntry[Value any] struct {
	loaded chan struct{} // loaded is closed once the other fields are set.
	value  Value
	err    error
	expiry time.Time // expiry applies only if err is set.
}

func (e *cacheEntry[Value]) isLoaded() bool {
	select {
	case <-e.loaded:
		return true
	default:
		return false
	}
}

// get returns the value for key. load runs on a goroutine of client, so that it continues for
// other callers if ctx ends.
func (c *cache[Key, Value]) get(ctx context.Context, client *Client, key Key, load func(*Client, context.Context, Key) (Value, error)) (value Value, err error) {
	c.mu.RLock()
	entry := c.entries[key]
	c.mu.RUnlock()
	if entry != nil && entry.isLoaded() && entry.err == nil {
		return entry.value, nil
	}
	entry = c.startLoad(client, key, load)
	select {
	case <-entry.loaded:
		return entry.value, entry.err
	case <-ctx.Done():
		return value, markUnavailable(fmt.Errorf("the schema registry did not respond in time: %w", ctx.Err()))
	}
}

// startLoad returns the entry for key, after replacing a missing or expired one.
func (c *cache[Key, Value]) startLoad(client *Client, key Key, load func(*Client, context.Context, Key) (Value, error)) *cacheEntry[Value] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := c.entries[key]; entry != nil && (!entry.isLoaded() || entry.err == nil || time.Now().Before(entry.expiry)) {
		return entry
	}
	if c.entries == nil {
		c.entries = map[Key]*cacheEntry[Value]{}
	}
	delete(c.entries, key)
	c.evictIfFull()
	entry := &cacheEntry[Value]{loaded: make(chan struct{})}
	c.entries[key] = entry
	client.loads.Go(func() {
		defer close(entry.loaded)
		ctx, cancel := context.WithTimeout(client.lifetime, loadTimeout)
		defer cancel()
		if entry.value, entry.err = load(client, ctx, key); !errors.Is(entry.err, record.ErrUnavailable) {
			entry.expiry = time.Now().Add(errorLifetime)
		}
	})
	return entry
}

// evictIfFull prefers a failed entry, so that records with invalid ids do not displace schemas.
func (c *cache[Key, Value]) evictIfFull() {
	if len(c.entries) < maxCacheEntries {
		return
	}
	var evicted Key
	for key, entry := range c.entries {
		if evicted = key; entry.isLoaded() && entry.err != nil {
			break
		}
	}
	delete(c.entries, evicted)
}
