// Prints each call's arguments and result as a line of JSON. The second call panics.
mod depot {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum Kind {
        Refund = -1,
        Letter,
        Parcel = 7,
    }

    pub struct Scale {
        pub id: i32,
    }

    pub trait Weigh {
        fn weigh(&self, grams: i64, tag: &str, owner: &String, kind: Kind) -> i64;
    }

    impl Weigh for Scale {
        #[inline(never)]
        fn weigh(&self, grams: i64, tag: &str, owner: &String, kind: Kind) -> i64 {
            assert!(kind != Kind::Letter); // LINE
            grams * self.id as i64 + (tag.len() + owner.len()) as i64 + tag.as_bytes()[0] as i64
        }
    }
}

fn main() {
    use depot::Kind::*;
    std::panic::set_hook(Box::new(|_| {}));
    let count = std::env::args().count() as i64;
    let scale = depot::Scale { id: 4 + count as i32 };
    // The compiler cannot see through this call, and so leaves the function's arguments alone.
    let hidden: &dyn depot::Weigh = unsafe { std::ptr::read_volatile(&(&scale as _)) };
    for (i, kind) in [Refund, Letter, Parcel].iter().enumerate() {
        let (grams, tag) = (-250 * count - i as i64, &"one two three"[..3 + 4 * i]);
        let owner = format!("ann{}", i);
        print!("{{\"grams\": {}, \"tag\": {:?}, \"owner\": {:?}, ", grams, tag, owner);
        print!("\"kind\": \"{:?}\", \"id\": {}, ", kind, scale.id);
        let call = std::panic::AssertUnwindSafe(|| hidden.weigh(grams, tag, &owner, *kind));
        match std::panic::catch_unwind(call) {
            Ok(result) => println!("\"retval\": {}}}", result),
            Err(_) => println!("\"unwound\": true}}"),
        }
    }
    std::process::exit(3);
}
