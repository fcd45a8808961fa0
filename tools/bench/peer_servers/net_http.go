// The example's /hi and /items on Go's net/http.
package main

import (
	"flag"
	"io"
	"log"
	"net/http"
)

// Naming the type spares net/http from guessing it, and sharing the slice spares an allocation.
func answer(method string, status int, contentType string, body string) http.HandlerFunc {
	types := []string{contentType}
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != method {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		io.Copy(io.Discard, r.Body)
		w.Header()["Content-Type"] = types
		w.WriteHeader(status)
		io.WriteString(w, body)
	}
}

func main() {
	port := flag.String("port", "5567", "The port to listen on.")
	flag.Parse()
	http.Handle("/hi", answer(http.MethodGet, http.StatusOK, "text/plain", "hi"))
	http.Handle("/items", answer(http.MethodPost, http.StatusCreated, "application/json", "{}"))
	log.Fatal(http.ListenAndServe("127.0.0.1:"+*port, nil))
}
