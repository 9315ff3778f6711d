package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/weirbridge/weir/test/bench/work"
)

// A service is one run's legacy service, over HTTP and line-framed TCP. A response contains the
// call's start time and duration.
type service struct {
	*httpServer
	tcpListener net.Listener
	meter       callMeter
}

func startService() (s *service, err error) {
	s = &service{}
	if s.tcpListener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /", s.serveOne)
	routes.HandleFunc("POST /batch", serveBatch)
	routes.HandleFunc("POST /soap", serveSOAP)
	if s.httpServer, err = startServer(routes); err != nil {
		return nil, errors.Join(err, s.tcpListener.Close())
	}
	go s.acceptConnections()
	return s, nil
}

func (s *service) close() {
	s.httpServer.close()
	_ = s.tcpListener.Close()
}

type httpServer struct {
	url    string
	server *http.Server
}

func startServer(handler http.Handler) (*httpServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &httpServer{"http://" + listener.Addr().String(), &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	go func() { _ = s.server.Serve(listener) }() // Serve returns after close.
	return s, nil
}

func (s *httpServer) close() { _ = s.server.Close() }

func (s *service) serveOne(w http.ResponseWriter, r *http.Request) {
	value, err := io.ReadAll(r.Body)
	if err == nil {
		s.meter.update(time.Now, 1, 0)
		err = work.Handle(value)
		s.meter.update(time.Now, 0, 1)
	}
	writeResponse(w, "application/octet-stream", value, err)
}

// serveSOAP responds with the request's envelope.
func serveSOAP(w http.ResponseWriter, r *http.Request) {
	envelope, err := io.ReadAll(r.Body)
	writeResponse(w, "text/xml; charset=utf-8", envelope, err)
}

func writeResponse(w http.ResponseWriter, contentType string, body []byte, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(body)
}

// serveBatch handles a batch's records sequentially.
func serveBatch(w http.ResponseWriter, r *http.Request) {
	var items []struct {
		ID    string `json:"id"`
		Value string `json:"value"`
	}
	err := json.NewDecoder(r.Body).Decode(&items)
	for i := 0; err == nil && i < len(items); i++ {
		value := []byte(items[i].Value)
		err = work.Handle(value)
		items[i].Value = string(value)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(items)
}

// acceptConnections returns after close. Each connection's goroutine ends when its client exits.
func (s *service) acceptConnections() {
	for {
		connection, err := s.tcpListener.Accept()
		if err != nil {
			return
		}
		go serveLines(connection)
	}
}

func serveLines(connection net.Conn) {
	defer connection.Close()
	for reader := bufio.NewReader(connection); ; {
		line, err := reader.ReadSlice('\n')
		if err != nil || work.Handle(line) != nil {
			return
		}
		if _, err := connection.Write(line); err != nil {
			return
		}
	}
}
