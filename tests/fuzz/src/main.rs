//! What `hack/fuzz` runs. `FUZZ_TARGET` chooses the parser.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("run this with hack/fuzz");
    fuzz::TARGETS.into_iter().find(|(known, _)| *known == name).expect("there is no such target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
