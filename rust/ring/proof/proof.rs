// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks the `ring` crate as the driver links it. `PROOF_BOUNDS=full` selects the full bounds.

mod model;

use ::ring;
use model::{
    bus::Schedules,
    completion::{Bounds, Subject},
    shared, Violation,
};
use std::env;

fn quick_or_full<T>(quick: T, full: T) -> T {
    match env::var("PROOF_BOUNDS").as_deref() {
        Ok("quick") | Err(env::VarError::NotPresent) => quick,
        Ok("full") => full,
        other => panic!("PROOF_BOUNDS must be `quick` or `full`, not {other:?}"),
    }
}

/// Returns the number of states.
fn prove<P: Subject>(bounds: Bounds) -> usize {
    let outcome = bounds.check::<P>(&Violation::ALL);
    if let Some((violation, path)) = outcome.counterexample {
        panic!("{violation:?} on {:?}:\n{path}", P::CHIP);
    }
    assert!(outcome.both_switched, "a way to swap was never reached");
    println!(
        "{:?}, rings of 2 to {}: {} states, {} transitions",
        P::CHIP,
        bounds.largest,
        outcome.states,
        outcome.transitions,
    );
    outcome.states
}

/// The full bounds have rings of up to `largest` slots.
fn prove_queue<P: Subject>(largest: u32) {
    let across_last_wrap = Bounds {
        wraps: &[0],
        ..Bounds::up_to(8)
    };
    let quick = vec![Bounds::up_to(4), across_last_wrap];
    let interleaved = Bounds {
        interleaves_clean_up_to: 8,
        ..across_last_wrap
    };
    for bounds in quick_or_full(quick, vec![Bounds::up_to(largest), interleaved]) {
        prove::<P>(bounds);
    }
}

#[test]
fn connectx_resize_loses_nothing() {
    // Each resize uses up a counter, and with 16 slots those states need more than 23 GB.
    prove_queue::<ring::ConnectX>(8);
}

#[test]
fn arbel_resize_loses_nothing() {
    prove_queue::<ring::Arbel>(16);
}

#[test]
fn tavor_resize_loses_nothing() {
    prove_queue::<ring::Tavor>(16);
}

#[test]
fn the_providers_resize_loses_nothing() {
    let bounds = Bounds {
        wraps: &[0],
        in_library: true,
        ..Bounds::up_to(quick_or_full(4, 8))
    };
    prove::<ring::ConnectX>(bounds);
    prove::<ring::Arbel>(bounds);
    prove::<ring::Tavor>(bounds);
}

#[test]
fn skipping_commuting_schedules_hides_no_state() {
    fn compare<P: Subject>() {
        let [reduced, every] = [Schedules::Conflicting, Schedules::Every].map(|schedules| {
            prove::<P>(Bounds {
                wraps: &[0],
                schedules,
                ..Bounds::up_to(4)
            })
        });
        assert_eq!(reduced, every, "{:?}", P::CHIP);
    }
    compare::<ring::ConnectX>();
    compare::<ring::Arbel>();
    compare::<ring::Tavor>();
}

fn prove_shared(bounds: shared::Bounds) {
    match bounds.check() {
        Ok(states) => println!("{bounds:?}: {states} states"),
        Err((violation, path)) => panic!("{violation:?} after {path:?}"),
    }
}

#[test]
fn free_list_grows_with_completions_in_any_order() {
    prove_shared(shared::Bounds::up_to(quick_or_full(4, 8)));
}

#[test]
fn free_list_grows_with_completions_in_order() {
    prove_shared(shared::Bounds {
        any_order: false,
        ..shared::Bounds::up_to(quick_or_full(8, 16))
    });
}
