// Spends most of its time in `heavy`, and the rest in `light`, on a second thread.
struct Mill(u64);

fn turn(value: &mut u64, turns: u32, factor: u64) {
    for _ in 0..turns {
        unsafe { std::ptr::write_volatile(value, std::ptr::read_volatile(value).wrapping_mul(factor)) };
    }
}

impl Mill {
    #[inline(never)]
    fn heavy(&mut self) {
        turn(&mut self.0, 90_000, 31);
    }
}

#[inline(never)]
fn light(value: &mut u64) {
    turn(value, 30_000, 33);
}

fn main() {
    let thread = std::thread::spawn(|| (0..2000).for_each(|mut i| light(&mut i)));
    let mut mill = Mill(1);
    let texts: Vec<String> = (0..2000).map(|i| { mill.heavy(); format!("{i}") }).collect();
    thread.join().unwrap();
    assert_eq!(texts.len(), 2000);
}
