// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which scenarios run in which boots of the lab.

use mlxrs_lab::Chip::{self, Arbel, Connectx3, Tavor};
use mlxrs_lab::Driver::{Rust, C};
use mlxrs_lab::Kernel::{self, Arm64, Debug, RtCfi, Stock};

use mlxrs_lab::Provider;

use crate::setup::{
    Setup, BOTH_LINKS, DUAL_PORTS, DUAL_SECOND_PORT, ETHERNET, FLOW_RULES, HIGH_MEMORY, IOMMU, PRO,
    ROCE, RXE_PEER,
};
use crate::suite::{Scenario, Tier};

const CHIPS: [Chip; 3] = [Connectx3, Tavor, Arbel];

/// Firmware other than each chip's default. Options that have no bearing on each other share a boot.
const VARIANTS: &[(Chip, &[&str])] = &[
    (
        Connectx3,
        &[
            "cqe-size=32",
            "eqe-size=32",
            "msix=off",
            "port1=vpi-ib",
            "port2=sense-eth",
        ],
    ),
    (
        Connectx3,
        &[
            "contexts=large",
            "reserved=many",
            "limits=high",
            "eqe-size=32",
            "slow-commands=50",
            "port1=sense-ib",
            "port2=vpi-eth",
            HIGH_MEMORY,
        ],
    ),
    (
        Connectx3,
        &[
            "optional=off",
            "reserved=few",
            "limits=low",
            "ports=1",
            "device=673c",
            IOMMU,
        ],
    ),
    (Connectx3, &["port1=eth"]),
    (Connectx3, &["port1=vpi-eth", "port2=eth"]),
    (Tavor, &["ddr=hidden", "msix=off", IOMMU]),
    (
        Tavor,
        &[
            "device=6278",
            "contexts=large",
            "reserved=many",
            "limits=low",
            "optional=off",
            "slow-commands=50",
            HIGH_MEMORY,
        ],
    ),
    (Arbel, &["device=6274", "msix=off"]),
    (
        Arbel,
        &[
            "device=5e8c",
            "optional=off",
            "reserved=few",
            "limits=low",
            IOMMU,
        ],
    ),
    (
        Arbel,
        &[
            "contexts=large",
            "reserved=many",
            "limits=high",
            "slow-commands=50",
            HIGH_MEMORY,
        ],
    ),
];

/// Real cards, and their quirks. Quirks share a setup unless one would hide another.
const CARDS: &[(Chip, &[&str])] = &[
    (Connectx3, &["profile=connectx-2.6"]),
    // Only INTx uses this card's register in BAR 2.
    (Connectx3, &["profile=connectx2-2.8", "msix=off"]),
    (Connectx3, &["profile=connectx3-2.11"]),
    (
        Connectx3,
        &[
            "quirk=secure-host",
            "quirk=system-eqs",
            "quirk=cable-events",
            "quirk=blueflame-count",
            "quirk=boot-rom",
            "quirk=health-buffer",
            "quirk=late-clock-rate",
            "quirk=prefetch",
            "quirk=short-reads",
            "quirk=strict-agent",
        ],
    ),
    (
        Connectx3,
        &[
            "quirk=sl-to-vl-event",
            "quirk=secure-host",
            "quirk=no-clock-rate",
            "quirk=no-error-buffer",
            "quirk=old-commands",
            "quirk=revision-a0",
        ],
    ),
    (
        Tavor,
        &[
            "profile=infinihost3-4.6",
            "quirk=boot-rom",
            "quirk=ddr-without-bar",
            "quirk=extra-uar",
            "quirk=no-rate-mask",
            "quirk=strict-agent",
        ],
    ),
    (
        Arbel,
        &[
            "firmware=5.1.400",
            "quirk=cleared-icm",
            "quirk=extra-uar",
            "quirk=gid-without-grh",
            "quirk=no-rate-mask",
            "quirk=onboard-memory",
            "quirk=receive-underflow",
            "quirk=strict-agent",
        ],
    ),
    (Arbel, &["quirk=no-error-buffer"]),
];

/// Firmware that a provider has to treat in another way.
const PROVIDER_VARIANTS: &[(Chip, &[&str])] = &[
    (
        Connectx3,
        &[
            "cqe-size=32",
            "optional=off",
            "limits=low",
            "quirk=prefetch",
        ],
    ),
    (Connectx3, &["port2=eth"]),
    (
        Arbel,
        &[
            "limits=low",
            "quirk=gid-without-grh",
            "quirk=receive-underflow",
        ],
    ),
];

/// Ethernet in other steering modes, on other firmware, and beside InfiniBand. The debug kernel gets
/// those that have scenarios of their own.
const ETHERNET_VARIANTS: &[(&[&str], &[Kernel])] = &[
    (&[BOTH_LINKS, "cqe-size=32"], &[Stock]),
    (&[BOTH_LINKS, FLOW_RULES, HIGH_MEMORY], &[Stock, Debug]),
    (&[ETHERNET, "steering=a0", "optional=off", IOMMU], &[Stock]),
    (DUAL_PORTS, &[Stock, Debug]),
];

/// RoCE v2 between two adapters and against Soft-RoCE, and v1 beside InfiniBand.
const ROCE_V2: &[&str] = &[ETHERNET, PRO, ROCE, DUAL_SECOND_PORT];
const WITH_RXE: &[&str] = &[ETHERNET, PRO, ROCE, RXE_PEER];
const ROCE_VARIANTS: [&[&str]; 2] = [WITH_RXE, &[BOTH_LINKS, ROCE, FLOW_RULES]];
/// RoCE v1 with the steering that raw packet QPs need.
const WITH_FLOWS: &[&str] = &[ETHERNET, ROCE, FLOW_RULES];

/// The scenarios for InfiniBand that run in [`ROCE_V2`] too.
const ALSO_ON_ROCE: &[&str] = &[
    "user_rdma_read",
    "user_immediate",
    "user_atomics",
    "user_xrc_traffic",
    "user_resize_traffic",
    "kernel_datagram",
    "kernel_masked_atomics",
    "kernel_remote_invalidation",
    "kernel_resize_traffic_polled",
    "kernel_srq_growth_under_traffic",
    "user_timestamps",
];

/// These run there too, and also against Soft-RoCE.
const SERVICES: &[&str] = &["storage_nvme", "storage_nfs", "open_mpi"];

/// The faults that an Ethernet port can have too. `make test-full` gives them the stock kernel.
const FAULTS_ON_ROCE: &[&str] = &[
    "kernel_resize_refused_while_polling",
    "kernel_srq_growth_refused",
    "kernel_resize_without_marker",
    "kernel_resize_unanswered",
    "kernel_flush_after_failure",
    "user_resize_unanswered",
    "storage_nvme_after_failure",
    "fabric_cable_cut",
    "fabric_lost_packets",
    "recovery_from_dropped_command",
    "recovery_from_bus_error",
    "recovery_from_function_reset",
    "suspend_and_resume",
    "removal_after_vanishing",
    "probe_after_slow_reset",
    "probe_without_messages",
    "reloads_under_traffic",
    "removal_by_unplugging",
    "shutdown_under_traffic",
    "removal_during_bus_error",
    "removal_during_catastrophe",
    "removal_with_late_objects",
    "recovery_with_late_objects",
    "shutdown_past_stuck_consumer",
];

/// Scenarios beyond the core list that a quirk needs, to have any effect.
const FOR_QUIRKS: &[(&str, &str)] = &[
    ("gid-without-grh", "ud_pingpong"),
    ("no-rate-mask", "user_static_rates"),
    ("old-commands", "user_node_description"),
    ("receive-underflow", "user_flush"),
    ("revision-a0", "ipoib_datagram_ipv4"),
];

/// The longer scenarios of the core list, in pairs that load the same path. In `make test-full`,
/// other firmware gets the first of each pair or the second.
const UNDER_TRAFFIC: &[&str] = &[
    "ipoib_resize_datagram",
    "kernel_resize_traffic_polled",
    "ib_write_bw",
    "user_resize_traffic",
];

/// What `make test` runs on each InfiniHost.
const QUICK_INFINIHOST: &[&str] = &[
    "ipoib_datagram",
    "user_shared_receive_queue",
    "user_resize_every_position",
    "user_resize_bad_lkey",
    "user_resize_traffic",
    "kernel_long_chain",
    "kernel_resize_every_position",
    "kernel_resize_traffic_polled",
    "kernel_resize_destroy_qp",
];

/// What `make test` runs with our own provider.
const QUICK_PROVIDER: &[&str] = &[
    "user_provider_in_use",
    "user_send_scatter_gather",
    "user_datagram",
    "user_flush",
    "user_resize_every_position",
    "user_resize_beside_a_poller",
    "user_srq_growth",
    "user_wr_batches",
];

/// The setups of `make test`, and the scenarios of each unless it runs all but the slow.
const QUICK: &[(&str, Option<&[&str]>)] = &[
    (
        "connectx3,tavor,arbel/c/stock",
        Some(&["load", "ipoib_datagram", "user_resize_traffic"]),
    ),
    ("connectx3/rust/stock", None),
    ("connectx3/rust+provider=rust/stock", Some(QUICK_PROVIDER)),
    (
        "connectx3+link=ethernet/rust/stock",
        Some(&["net_ipv4", "net_rings_under_traffic"]),
    ),
    (
        "connectx3+link=ethernet+device=1007+roce=on+rxe-peer/rust/stock",
        Some(&["roce_rping"]),
    ),
    ("tavor/rust/stock", Some(QUICK_INFINIHOST)),
    ("arbel/rust/stock", Some(QUICK_INFINIHOST)),
];

/// Every setup of the matrix.
pub fn setups() -> Vec<Setup> {
    let mut setups = Vec::new();
    for driver in [C, Rust] {
        for kernel in [Stock, Debug] {
            setups.extend(CHIPS.map(|chip| Setup::new(&[chip], &[driver], kernel)));
        }
        setups.push(Setup::new(&CHIPS, &[driver], Stock));
    }
    setups.extend(CHIPS.map(|chip| Setup::new(&[chip], &[Rust, C], Stock)));
    for &(chip, options) in VARIANTS.iter().chain(CARDS) {
        setups.extend([C, Rust].map(|driver| Setup {
            options,
            ..Setup::new(&[chip], &[driver], Stock)
        }));
    }
    setups.extend(CHIPS.map(|chip| Setup {
        options: &[IOMMU],
        ..Setup::new(&[chip], &[Rust], Debug)
    }));
    setups.extend(provider_setups());
    setups.extend(ethernet_setups());
    setups.extend(platform_setups());
    setups
}

/// The kernels that only `make soak` boots. The C drivers judge the emulator on large pages.
fn platform_setups() -> Vec<Setup> {
    let mut setups = Vec::new();
    for (driver, kernel) in [(Rust, RtCfi), (Rust, Arm64), (C, Arm64)] {
        setups.extend(CHIPS.map(|chip| Setup::new(&[chip], &[driver], kernel)));
        setups.extend([&[ETHERNET], WITH_FLOWS].map(|options| Setup {
            options,
            ..Setup::new(&[Connectx3], &[driver], kernel)
        }));
    }
    setups
}

fn ethernet_setups() -> Vec<Setup> {
    let setup = |options, drivers: &[_], kernel| Setup {
        options,
        ..Setup::new(&[Connectx3], drivers, kernel)
    };
    let mut setups = vec![setup(&[ETHERNET], &[Rust, C], Stock)];
    setups.push(setup(ROCE_V2, &[Rust, C], Stock));
    setups.push(setup(ROCE_V2, &[Rust], Debug));
    for options in [ROCE_V2].into_iter().chain(ROCE_VARIANTS) {
        setups.extend([C, Rust].map(|driver| setup(options, &[driver], Stock)));
    }
    for (driver, kernel) in [(C, Stock), (Rust, Stock), (Rust, Debug)] {
        setups.push(setup(WITH_FLOWS, &[driver], kernel));
    }
    for (options, driver) in [(WITH_FLOWS, C), (WITH_FLOWS, Rust), (ROCE_V2, Rust)] {
        setups.push(Setup {
            providers: vec![Provider::Rust],
            ..setup(options, &[driver], Stock)
        });
    }
    let plain = (&[ETHERNET][..], &[Stock, Debug][..]);
    for &(options, kernels) in [&plain].into_iter().chain(ETHERNET_VARIANTS) {
        setups.push(setup(options, &[C], Stock));
        setups.extend(
            kernels
                .iter()
                .map(|&kernel| setup(options, &[Rust], kernel)),
        );
    }
    setups
}

/// Our own provider: on either driver, against a stock one, and on firmware that changes its ABI.
fn provider_setups() -> Vec<Setup> {
    let ours = |chip, driver, kernel| Setup {
        providers: vec![Provider::Rust],
        ..Setup::new(&[chip], &[driver], kernel)
    };
    let mut setups = Vec::new();
    for chip in CHIPS {
        setups.extend(
            [(Rust, Stock), (Rust, Debug), (C, Stock)]
                .map(|(driver, kernel)| ours(chip, driver, kernel)),
        );
        setups.push(Setup {
            providers: vec![Provider::Rust, Provider::Stock],
            ..ours(chip, Rust, Stock)
        });
    }
    let variants = PROVIDER_VARIANTS.iter().map(|&(chip, options)| Setup {
        options,
        ..ours(chip, Rust, Stock)
    });
    setups.extend(variants);
    setups
}

/// Whether `tier` runs `scenario` in `setup`.
pub fn runs(tier: Tier, setup: &Setup, scenario: &Scenario) -> bool {
    scenario.tier <= tier
        && in_matrix(setup, scenario)
        && match tier {
            Tier::Quick => in_quick_list(setup, scenario),
            Tier::Full => (setup.is_stock() || setup.is_debug()) && has_its_turn(setup, scenario),
            Tier::Soak => true,
        }
}

fn in_matrix(setup: &Setup, scenario: &Scenario) -> bool {
    if setup.has_our_provider() && !scenario.uses_provider {
        return false;
    }
    // CFI only checks a callback that is called, so it gets more than the core list on one chip.
    let is_wanted = match setup.kernel {
        Stock | Debug => true,
        _ if scenario.tier == Tier::Soak => false,
        RtCfi => {
            scenario.core
                || setup.is_connectx()
                    && !scenario.sweeps
                    && (scenario.tier == Tier::Quick || setup.has_interfaces())
        }
        Arm64 => scenario.core || setup.has_roce(),
    };
    if !is_wanted {
        return false;
    }
    if setup.has_roce() {
        return is_for_roce(setup, scenario) && scenario.suits(setup);
    }
    if setup.has_interfaces() {
        let is_for_it = scenario.name.starts_with("net_") || scenario.name == "load";
        let wanted = scenario.core || setup.options == [ETHERNET];
        return is_for_it && wanted && scenario.applies(setup);
    }
    // The debug kernel is slow, and what it finds in a C driver says little about the emulator.
    let core_only = !setup.options.is_empty() || setup.is_debug() && !setup.all_run_mlxrs();
    let is_needed = |&(quirk, name): &(_, &str)| setup.has_quirk(quirk) && name == scenario.name;
    let wanted = scenario.core || !core_only || FOR_QUIRKS.iter().any(is_needed);
    // Without an error buffer, ib_mthca oopses when it is unloaded.
    if !setup.is_connectx() && setup.has_quirk("no-error-buffer") {
        return ["load", "card_without_error_buffer", "reload"].contains(&scenario.name.as_str());
    }
    scenario.applies(setup) && wanted
}

fn is_for_roce(setup: &Setup, scenario: &Scenario) -> bool {
    let name = scenario.name.as_str();
    let is_in = |lists: &[&[&str]]| lists.iter().any(|list| list.contains(&name));
    let is_own = name.starts_with("roce_");
    match setup.options {
        _ if name == "user_provider_in_use" => true,
        WITH_FLOWS if is_own => name == "roce_multicast",
        WITH_FLOWS => name.starts_with("user_") && scenario.applies(setup),
        ROCE_V2 if setup.has_our_provider() => is_own || is_in(&[ALSO_ON_ROCE, SERVICES]),
        ROCE_V2 => is_own || is_in(&[ALSO_ON_ROCE, SERVICES, FAULTS_ON_ROCE]),
        WITH_RXE => is_own || is_in(&[SERVICES]),
        _ => is_own,
    }
}

fn in_quick_list(setup: &Setup, scenario: &Scenario) -> bool {
    let listed = QUICK.iter().find(|(name, _)| *name == setup.to_string());
    let chosen = |names: &[&str]| names.contains(&scenario.name.as_str());
    listed.is_some_and(|(_, names)| names.is_none_or(chosen))
}

/// Whose turn it is among `count`. Names decide, so that a new scenario moves no other.
fn turn(name: &str, count: usize) -> Option<usize> {
    let sum: usize = name.bytes().map(usize::from).sum();
    sum.checked_rem(count)
}

/// Those of `chips` on which `scenario` is in the matrix, in a setup that is otherwise like `setup`.
fn chips_of(chips: &[Chip], setup: &Setup, scenario: &Scenario) -> Vec<Chip> {
    let on = |&chip: &Chip| Setup {
        chips: vec![chip],
        ..setup.clone()
    };
    let applies = |chip: &Chip| in_matrix(&on(chip), scenario);
    chips.iter().copied().filter(applies).collect()
}

fn chip_in_turn(chips: &[Chip], setup: &Setup, scenario: &Scenario) -> Option<Chip> {
    let chips = chips_of(chips, setup, scenario);
    turn(&scenario.name, chips.len()).map(|index| chips[index])
}

/// The chips that `make test-full` gives a scenario. The InfiniHosts share most of a driver, so a
/// slow one leaves out one of the two, unless it is theirs alone.
fn chosen_chips(setup: &Setup, scenario: &Scenario) -> Vec<Chip> {
    let mut chips = chips_of(&CHIPS, setup, scenario);
    if scenario.tier > Tier::Quick && chips.len() == CHIPS.len() {
        // Which of the chosen has the debug kernel is the lowest bit's turn.
        let turn = turn(&scenario.name, 4).unwrap_or_default();
        chips.remove(2 - turn / 2);
    }
    chips
}

/// Covers scenario, chip and kernel in pairs, where the whole matrix has every triple.
fn has_its_turn(setup: &Setup, scenario: &Scenario) -> bool {
    let with = |kernel| Setup {
        kernel,
        ..setup.clone()
    };
    let is_turn_of = |chips: &[Chip], setup: &Setup| {
        chip_in_turn(chips, setup, scenario).is_some_and(|chip| setup.chips == [chip])
    };
    let is_slow = scenario.tier > Tier::Quick;
    let needs_debug = !in_matrix(&with(Stock), scenario);
    let chosen = chosen_chips(setup, scenario);
    match (&setup.chips[..], &setup.drivers[..], setup.kernel) {
        _ if setup.has_roce() && FAULTS_ON_ROCE.contains(&scenario.name.as_str()) => {
            setup.is_stock()
        }
        _ if setup.has_roce() && setup.has_our_provider() => true,
        (_, [Rust], Stock) if [ROCE_V2, WITH_FLOWS].contains(&setup.options) => {
            !in_matrix(&with(Debug), scenario)
        }
        _ if setup.has_roce() => true,
        _ if setup.has_interfaces() => {
            let plain = Setup {
                options: &[ETHERNET],
                ..setup.clone()
            };
            let repeats_core_list = setup.is_stock() && setup.options != DUAL_PORTS;
            let is_wanted = *setup == plain || repeats_core_list || !in_matrix(&plain, scenario);
            let debug_has_it = setup.all_run_mlxrs() && in_matrix(&with(Debug), scenario);
            is_wanted && !(is_slow && setup.is_stock() && debug_has_it)
        }
        _ if !setup.options.is_empty() => {
            let place = UNDER_TRAFFIC.iter().position(|it| *it == scenario.name);
            let own = turn(&setup.options.concat(), 2);
            setup.is_stock() && place.is_none_or(|place| Some(place % 2) == own)
        }
        // The debug kernel sees nothing of a provider but the requests that only ours makes.
        (_, _, Debug) if setup.has_our_provider() => {
            (needs_debug || scenario.name.contains("srq_growth")) && setup.is_connectx()
        }
        (_, [Rust], Stock) if setup.providers == [Provider::Rust] => {
            !is_slow || is_turn_of(&CHIPS, setup)
        }
        _ if setup.has_our_provider() => is_turn_of(&CHIPS, setup),
        ([_], [C], Debug) => false,
        ([chip], [_], _) if !chosen.contains(chip) => false,
        ([chip], _, Debug) if scenario.sweeps => needs_debug && *chip == Connectx3,
        ([_], [Rust], Debug) => needs_debug || is_turn_of(&chosen, setup),
        ([_], [Rust], Stock) if scenario.sweeps => is_turn_of(&chosen, setup),
        ([_], [Rust], Stock) => !is_slow || !is_turn_of(&chosen, &with(Debug)),
        ([_], [C], Stock) => {
            !is_slow || scenario.defect(setup).is_some() || is_turn_of(&chosen, setup)
        }
        ([_], _, _) => is_turn_of(&CHIPS, setup),
        _ => scenario.core || chip_in_turn(&CHIPS, setup, scenario).is_none(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite;

    #[test]
    fn all_that_the_quick_list_names_is_run() {
        let (setups, scenarios) = (setups(), suite::all());
        for (name, chosen) in QUICK {
            let setup = setups.iter().find(|s| s.to_string() == *name).expect(name);
            let run = scenarios
                .iter()
                .filter(|s| runs(Tier::Quick, setup, s))
                .count();
            assert!(chosen.is_none_or(|names| names.len() == run), "{name}");
        }
    }

    #[test]
    fn each_quirk_runs_the_scenario_that_it_needs() {
        let (setups, scenarios) = (setups(), suite::all());
        for (quirk, name) in FOR_QUIRKS {
            let scenario = scenarios.iter().find(|s| s.name == *name).expect(name);
            let tries = |setup: &Setup| setup.has_quirk(quirk) && runs(Tier::Full, setup, scenario);
            assert!(setups.iter().any(tries), "{quirk}");
        }
    }

    #[test]
    fn every_scenario_runs_somewhere_under_a_name_of_its_own() {
        let (setups, mut names) = (setups(), std::collections::BTreeSet::new());
        for scenario in suite::all() {
            let name = &scenario.name;
            let tier = scenario.tier.max(Tier::Full);
            assert!(setups.iter().any(|s| runs(tier, s, &scenario)), "{name}");
            assert!(names.insert(name.clone()), "{name}");
        }
    }

    #[test]
    fn the_full_tier_gives_mlxrs_each_scenario_on_each_family_and_on_the_debug_kernel() {
        let mut setups = setups();
        setups.retain(|setup| {
            setup.all_run_mlxrs() && setup.is_uniform() && !setup.has_our_provider()
        });
        for scenario in suite::all().iter().filter(|it| it.tier < Tier::Soak) {
            let reach = |tier| {
                let running = || setups.iter().filter(|s| runs(tier, s, scenario));
                let [connectx, tavor, arbel] =
                    CHIPS.map(|chip| running().any(|setup| setup.chips == [chip]));
                let chips = match scenario.tier > Tier::Quick && connectx {
                    true => vec![connectx, tavor || arbel],
                    false => vec![connectx, tavor, arbel],
                };
                (chips, running().any(Setup::is_debug))
            };
            if scenario.sweeps {
                let boots = setups.iter().filter(|s| runs(Tier::Full, s, scenario));
                assert_eq!(boots.count(), 1, "{}", scenario.name);
            } else {
                assert_eq!(reach(Tier::Full), reach(Tier::Soak), "{}", scenario.name);
            }
        }
    }
}
