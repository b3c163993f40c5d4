//! libFuzzer's entry to the target that `OXCCL_FUZZ` names. The targets need the library's private decoders, so their
//! bodies lie beside those, in files named `fuzz.rs`, and `oxccl::fuzzing` lists them.

#![no_main]

use std::sync::LazyLock;

use oxccl::fuzzing::{Input, TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("OXCCL_FUZZ").unwrap_or_default();
    let found = TARGETS.iter().find(|(name, _)| *name == wanted).map(|&(_, target)| target);
    found.unwrap_or_else(|| {
        let names: Vec<_> = TARGETS.iter().map(|&(name, _)| name).collect();
        eprintln!("set OXCCL_FUZZ to one of: {}", names.join(" "));
        std::process::exit(2)
    })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(Input::new(bytes));
});
