//! The fuzz target for what ranks tell the world about themselves.

use oxccl_plan::Hosts;

use super::{CoreSpan, Introduction};
use crate::Config;
use crate::fuzzing::Input;
use crate::health::{Home, Whereabouts};

pub(crate) fn introductions(mut input: Input) -> bool {
    let (home, cores) = (Home::own(&Config::default()), CoreSpan::of(&[2, 3]));
    let sound = Introduction { settings: [0; 8], machine: [0; 8], home, cores };
    let decode = |_| postcard::from_bytes::<Introduction>(&input.variant_of(&sound)).ok();
    let Some(everyone) = (0..3).map(decode).collect::<Option<Vec<_>>>() else { return false };
    let (spans, homes): (Vec<_>, Vec<_>) = everyone.into_iter().map(|other| (other.cores, other.home)).unzip();
    assert!(spans.iter().any(|span| CoreSpan::union_at_most(&spans) <= span.end));
    Whereabouts::new(&Hosts::new([0, 1, 0]), &homes);
    true
}
