// Spends most of its time in heavy, which has no frame, and the rest in light, on a goroutine.
package main

var sink, other uint64

//go:noinline
func heavy() {
	for i := 0; i < 180000; i++ {
		sink = sink*31 + 7
	}
}

//go:noinline
func light() {
	for i := 0; i < 60000; i++ {
		other = other*33 + 7
	}
}

//go:noinline
func repeat(step func()) {
	for i := 0; i < 2000; i++ {
		step()
	}
}

func main() {
	done := make(chan bool)
	go func() { repeat(light); done <- true }()
	repeat(heavy)
	<-done
}
