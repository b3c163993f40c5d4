//! The property on several hosts, and on one whose ranks may not use each other's memory.

use super::pass::Extent::Nothing;
use super::pass::Pass;
use super::{Choice, DIRECT, graphs, matches, test};
use crate::harness::Layout::{self, Hosts, Separated};
use crate::harness::Test;

const AUTOMATIC: Pass = Pass { choice: Choice::Automatic, ..DIRECT };

/// Like `pass`, once for each choice that `picks` accepts.
fn for_each_choice(pass: Pass, picks: fn(&Choice) -> bool) -> Vec<Pass> {
    Choice::all().filter(picks).map(|choice| Pass { choice, ..pass }).collect()
}

fn is_forced(choice: &Choice) -> bool {
    matches!(choice, Choice::Forced(_))
}

fn is_open_to_users(choice: &Choice) -> bool {
    !is_forced(choice)
}

pub fn on_host() -> Vec<Test> {
    let mut tests = Vec::new();
    let mut add = |name, layout: Layout, passes: &[Pass]| tests.push(test(&matches(name), layout, passes));
    for layout in [Hosts("a a b b"), Hosts("a a a b"), Hosts("a b c d")] {
        add("automatic", layout, &[AUTOMATIC]);
        add("every_algorithm", layout, &for_each_choice(AUTOMATIC.sampled(8, 16), is_open_to_users));
        add("every_schedule", layout, &for_each_choice(AUTOMATIC.sampled(4, 8), is_forced));
    }
    add("automatic", Hosts("a b"), &[AUTOMATIC.sampled(2, 2).with_largest()]);
    add("automatic", Hosts("aa bb"), &[AUTOMATIC.sampled(4, 8).with_largest()]);

    let small = [Hosts("ab"), Hosts("abc"), Hosts("abab"), Hosts("abb"), Separated("aaa"), Separated("a a")];
    for layout in small {
        add("every_choice", layout, &for_each_choice(AUTOMATIC.sampled(12, 24), |_| true));
    }
    let large = [Hosts("ab cb a"), Hosts("aaa bbb"), Hosts("abc abc"), Hosts("abcdefg"), Hosts("abacb daeab")];
    for layout in large {
        add("every_choice", layout, &for_each_choice(Pass { switches: Nothing, ..AUTOMATIC.sampled(16, 1) }, |_| true));
    }
    // So many peers leave a direct call fewer stripes and shorter messages.
    let crowd = Pass { switches: Nothing, ..AUTOMATIC.sampled(40, 1) };
    add("automatic_and_direct", Hosts("abcdefghi jklmnopqr"), &[crowd, Pass { choice: DIRECT.choice, ..crowd }]);
    tests
}

/// The proxy runs the host's executor, so these look mostly at what lies between that and the GPU.
pub fn on_gpu() -> Vec<Test> {
    let few = Pass { switches: Nothing, ..AUTOMATIC.sampled(40, 1) };
    let plain_and_graphs =
        |name, layout, plain: Pass, captured| test(&matches(name), layout, &[plain, graphs(captured)]);
    let automatic = "automatic_and_graphs";
    vec![
        plain_and_graphs(automatic, Hosts("aabb"), AUTOMATIC.with_largest(), AUTOMATIC.sampled(8, 8)),
        plain_and_graphs(automatic, Hosts("aaab"), AUTOMATIC.sampled(4, 8), few),
        plain_and_graphs(automatic, Hosts("abcd"), AUTOMATIC.sampled(4, 8), few),
        plain_and_graphs(automatic, Separated("aaa"), AUTOMATIC.sampled(4, 4), AUTOMATIC.sampled(16, 16)),
        plain_and_graphs(automatic, Hosts("a b"), AUTOMATIC.sampled(24, 16), few),
        plain_and_graphs(automatic, Separated("a a"), few, few),
        test(&matches("every_choice"), Hosts("abab"), &for_each_choice(few, |_| true)),
        test(&matches("every_algorithm"), Hosts("abcba"), &for_each_choice(few, is_open_to_users)),
    ]
}
