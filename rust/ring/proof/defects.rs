// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows that the checker can fail: each test puts in one defect, and names what it must break.

#[expect(dead_code, reason = "the proof uses the rest")]
mod model;

#[allow(unused, clippy::all)]
mod ring {
    include!(concat!(env!("OUT_DIR"), "/ring.rs"));
}

use self::ring::{Arbel, ConnectX, Tavor};
use model::{
    completion::{Bounds, Subject},
    shared, Violation,
};
use std::sync::{
    atomic::{AtomicU8, Ordering::Relaxed},
    Mutex, PoisonError,
};

/// `build.rs` has the code of each.
#[derive(Clone, Copy, Debug)]
enum Defect {
    None,
    OwnerBitCopiedAsIs,
    CounterMaskedBeforeParity,
    OldRingCountedTwice,
    CleanUpMissesNewRing,
    GapNotMarked,
    GapTakenForTheEnd,
    FastPathTakesTheMarker,
    FastPathStopsAtTheSeam,
    CleanUpFollowsTraffic,
    MarkerNotReported,
    MarkerSoughtWithoutLimit,
    SearchFollowsTraffic,
    OldRingNotRechecked,
    FitTestedByScan,
    OldRingNeverReturned,
    TavorKeepsItsLaps,
    NewSlotsNotLinked,
    DoubtEndsEarly,
}

/// The checker has a thread of its own, so this is global and the tests take turns.
static ON: AtomicU8 = AtomicU8::new(Defect::None as u8);
static TURN: Mutex<()> = Mutex::new(());

impl Defect {
    fn is_on(self) -> bool {
        ON.load(Relaxed) == self as u8
    }

    fn during<T>(self, check: impl FnOnce() -> T) -> T {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        ON.store(self as u8, Relaxed);
        check()
    }

    fn causes_within<P: Subject>(self, bounds: Bounds, violation: Violation) {
        let outcome = self.during(|| bounds.check::<P>(&[violation]));
        let found = outcome.counterexample.map(|(found, _)| found);
        assert_eq!(found, Some(violation), "{self:?} on {:?}", P::CHIP);
    }

    fn causes<P: Subject>(self, violation: Violation) {
        self.causes_within::<P>(SMALL, violation);
    }
}

const SMALL: Bounds = Bounds::up_to(4);

#[test]
fn nothing_is_found_with_every_defect_off() {
    Defect::None.during(|| {
        assert_eq!(
            SMALL.check::<ConnectX>(&Violation::ALL).counterexample,
            None
        );
        assert_eq!(SMALL.check::<Arbel>(&Violation::ALL).counterexample, None);
        assert_eq!(SMALL.check::<Tavor>(&Violation::ALL).counterexample, None);
        assert_eq!(shared::Bounds::up_to(4).check().err(), None);
    });
}

#[test]
fn an_owner_bit_copied_as_is_stalls_the_queue() {
    Defect::OwnerBitCopiedAsIs.causes::<ConnectX>(Violation::LostWakeUp);
}

#[test]
fn a_masked_counter_takes_stale_entries_for_new_ones() {
    Defect::CounterMaskedBeforeParity.causes::<ConnectX>(Violation::Phantom);
}

#[test]
fn counting_the_old_ring_twice_overruns_tavor() {
    Defect::OldRingCountedTwice.causes::<Tavor>(Violation::FalseOverrun);
}

#[test]
fn cleaning_only_the_old_ring_leaves_a_dead_qps_completion() {
    Defect::CleanUpMissesNewRing.causes::<ConnectX>(Violation::SurvivedCleanUp);
}

#[test]
fn a_gap_that_is_not_marked_is_polled() {
    Defect::GapNotMarked.causes::<ConnectX>(Violation::Phantom);
    Defect::GapNotMarked.causes::<Arbel>(Violation::Phantom);
}

#[test]
fn a_poller_that_stops_at_the_gap_sleeps_on_completions() {
    Defect::GapTakenForTheEnd.causes::<Tavor>(Violation::LostWakeUp);
}

#[test]
fn a_fast_path_that_ignores_the_marker_delivers_it() {
    Defect::FastPathTakesTheMarker.causes::<ConnectX>(Violation::Phantom);
}

#[test]
fn a_fast_path_that_ignores_the_seam_sleeps_on_completions() {
    Defect::FastPathStopsAtTheSeam.causes::<Arbel>(Violation::LostWakeUp);
}

#[test]
fn a_clean_up_limited_only_by_the_consumer_follows_traffic_for_ever() {
    Defect::CleanUpFollowsTraffic.causes::<Arbel>(Violation::EndlessLoop);
}

#[test]
fn leaving_the_marker_unreported_overruns_connectx() {
    Defect::MarkerNotReported.causes::<ConnectX>(Violation::FalseOverrun);
}

#[test]
fn seeking_a_missing_marker_without_a_limit_never_ends() {
    Defect::MarkerSoughtWithoutLimit.causes::<ConnectX>(Violation::EndlessLoop);
}

#[test]
fn a_search_limited_only_by_the_consumer_follows_traffic_for_ever() {
    Defect::SearchFollowsTraffic.causes::<ConnectX>(Violation::EndlessLoop);
}

/// Only a device that acts between two reads within one `peek` can bring this out. Arbel is immune,
/// as the slot that software reads in its new ring does not depend on where the switch was.
#[test]
fn swapping_without_a_second_look_at_the_old_ring_reorders_on_tavor() {
    Defect::OldRingNotRechecked.causes::<Tavor>(Violation::Misordered);
}

#[test]
fn counting_the_pending_completions_exceeds_the_budget() {
    Defect::FitTestedByScan.causes_within::<Arbel>(Bounds::up_to(8), Violation::OverBudget);
}

#[test]
fn keeping_the_old_ring_leaks_it() {
    Defect::OldRingNeverReturned.causes::<Arbel>(Violation::Leak);
}

#[test]
fn treating_tavor_as_arbel_overwrites_completions() {
    Defect::TavorKeepsItsLaps.causes::<Tavor>(Violation::Lost);
}

#[test]
fn taking_a_timeout_for_a_refusal_frees_a_ring_under_the_device() {
    let bounds = Bounds {
        skips_reset: true,
        ..SMALL
    };
    Defect::None.causes_within::<ConnectX>(bounds, Violation::UseAfterFree);
    Defect::None.causes_within::<Tavor>(bounds, Violation::UseAfterFree);
}

#[test]
fn a_provider_that_stops_carrying_early_after_a_failure_loses_completions() {
    let bounds = Bounds {
        in_library: true,
        ..SMALL
    };
    Defect::DoubtEndsEarly.causes_within::<ConnectX>(bounds, Violation::Lost);
}

fn shared_violation(defect: Defect, bounds: shared::Bounds) -> Option<shared::Violation> {
    defect
        .during(|| bounds.check())
        .err()
        .map(|(found, _)| found)
}

#[test]
fn a_shared_queue_whose_new_slots_are_not_linked_does_not_grow() {
    let found = shared_violation(Defect::NewSlotsNotLinked, shared::Bounds::up_to(4));
    assert_eq!(found, Some(shared::Violation::WrongCapacity));
}

#[test]
fn linking_new_slots_before_the_command_points_the_device_outside_its_ring() {
    let bounds = shared::Bounds {
        extends_early: true,
        ..shared::Bounds::up_to(4)
    };
    let found = shared_violation(Defect::None, bounds);
    assert_eq!(found, Some(shared::Violation::BadLink));
}
