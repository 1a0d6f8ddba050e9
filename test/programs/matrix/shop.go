// Prints each call's arguments and results as a line of JSON. Each call moves its goroutine's stack,
// and the second one panics.
package main

import (
	"fmt"
	"os"
	"runtime"
	"time"
)

type Scale struct {
	id int32
}

//go:noinline
func grow(depth int) int {
	var pad [256]int
	pad[depth%256] = depth
	if depth == 0 {
		runtime.GC()
		time.Sleep(time.Millisecond)
		return 0
	}
	return grow(depth-1) + pad[(depth+1)%256]
}

//go:noinline
func (s *Scale) Weigh(grams int64, ratio float64, tag string) (int64, string) {
	var pad [2048]byte // more than a new goroutine has
	pad[len(tag)] = byte(grow(100)) // LINE
	if len(tag) == 7 {
		panic(tag)
	}
	return grams*int64(s.id) + int64(ratio) + int64(pad[s.id]), tag[1:]
}

func call(i int, done chan bool) {
	defer func() {
		if recover() != nil {
			fmt.Println(`"unwound": true}`)
		}
		done <- true
	}()
	scale, grams, tag := &Scale{5}, int64(-250*len(os.Args)-i), "one two three"[:3+4*i]
	fmt.Printf(`{"grams": %d, "tag": %q, "id": %d, `, grams, tag, scale.id)
	weight, rest := scale.Weigh(grams, 1.5, tag)
	fmt.Printf("\"retval\": %d, \"retval_1\": %q}\n", weight, rest)
}

func main() {
	done := make(chan bool)
	for i := 0; i < 3; i++ {
		go call(i, done)
		<-done
	}
	time.Sleep(10 * time.Millisecond)
	os.Exit(3)
}
