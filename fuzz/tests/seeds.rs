//! Every check passes on its seeds, and on seeded mutations of them, with no fuzzer installed.

use std::fs;
use std::path::Path;

#[test]
fn the_seeds_and_mutations_of_them_pass() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, check) in kindred_fuzz::TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        let mut paths: Vec<_> =
            fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        assert!(!paths.is_empty(), "{name} has no seeds");
        for path in paths {
            println!("{}", path.display());
            let seed = fs::read(path).unwrap();
            check(&seed);
            for _ in 0..100 {
                // A run of set bits is the largest length in every encoding that the format has.
                let (mut mutated, start) = (seed.clone(), rng.usize(..seed.len()));
                let (len, byte) =
                    if rng.bool() { (rng.usize(1..9), 0xff) } else { (1, rng.u8(..)) };
                mutated[start..].iter_mut().take(len).for_each(|old| *old = byte);
                check(&mutated);
            }
        }
    }
}

#[test]
fn the_seeds_of_a_guest_are_requests_that_reach_the_store() {
    use kindred_fuzz::granted_requests as granted;
    assert_eq!(granted(include_bytes!("../seeds/guest/commits")), [true, false, true, true]);
    assert_eq!(granted(include_bytes!("../seeds/guest/transaction")), [true, true, true, false]);
    assert_eq!(granted(include_bytes!("../seeds/guest/load")), [true; 4]);
    assert_eq!(granted(include_bytes!("../seeds/guest/upkeep")), [true; 9]);
}
