// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The profiles of real cards, and what every adapter does because cards do.

use std::sync::atomic::Ordering;

use hca::{
    command::Opcode,
    event::Eqe,
    firmware::{QueryAdapter, QueryFw},
    infinihost::{self as ih, TavorSrqContext},
    mad::{Attribute, Mad, MadStatus},
    qp::Service,
    registers::{self, UAR_BAR},
    wqe::{SendOpcode as Op, Syndrome},
};
use mlxrs_emu_fabric::{Config, Rule};

use crate::host::{caps, command, pair, Host, CHIPS, RAM};

const PROFILES: [&str; 4] = [
    "connectx3,profile=connectx-2.6",
    "connectx3,profile=connectx2-2.8",
    "connectx3,profile=connectx3-2.11",
    "tavor,profile=infinihost3-4.6",
];

fn firmware(config: &str) -> QueryFw {
    let mut host = Host::alone(config);
    host.must(Opcode::QUERY_FW, 0, &[]);
    host.output()
}

fn version(config: &str) -> [u16; 3] {
    let info = firmware(config);
    [info.major(), info.minor(), info.subminor()]
}

#[test]
fn each_profile_reports_what_its_log_shows() {
    // The version; then EQs, reserved UARs, MPTs and PDs, PDs, the reserved L_Key, and whether
    // there are 64-byte CQEs and EQEs, and B0 steering.
    let logs = [
        ([2, 6, 900], [512, 1, 16, 4, 1 << 23, 0x500, 0, 0, 0]),
        ([2, 8, 0], [512, 2, 16, 4, 1 << 23, 0x500, 0, 0, 1]),
        ([2, 11, 500], [32, 7, 256, 4, 1 << 17, 0x8000, 1, 1, 1]),
        ([4, 6, 2], [64, 1, 16, 0, 1 << 24, 0, 0, 0, 0]),
    ];
    for (config, log) in PROFILES.into_iter().zip(logs) {
        let caps = caps(config);
        let reported = [
            1 << caps.log_max_eqs(),
            caps.reserved_uars().into(),
            1 << caps.log_reserved_mpts(),
            caps.reserved_pds().into(),
            1 << caps.log_max_pds(),
            caps.reserved_lkey(),
            caps.cqe_64().into(),
            caps.eqe_64().into(),
            caps.unicast_steering().into(),
        ];
        assert_eq!((version(config), reported), log, "{config}");
    }
}

#[test]
fn each_profile_carries_a_message() {
    for config in PROFILES {
        let [mut a, mut b] = pair(config);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        b.receive(&mut to, &[]);
        a.send(&mut from, Op::SEND, &[]);
        assert_eq!([a.errors(&mut from), b.errors(&mut to)], [[None]; 2]);
    }
}

#[test]
fn a_profile_holds_a_driver_to_its_firmware_area_and_its_pkeys() {
    for (config, pages, last_block) in [("connectx3", 1024, 1), (PROFILES[0], 1542, 3)] {
        assert_eq!(firmware(config).pages(), pages);
        let mut host = Host::alone(config).boot();
        let statuses = [last_block, last_block + 1].map(|block| {
            host.local_mad(Mad::get(Attribute::PKEY_TABLE, block))
                .status()
        });
        assert_eq!(statuses, [MadStatus::OK, MadStatus::BAD_VALUE]);
    }

    let mut host = Host::alone(PROFILES[0]);
    host.map(Opcode::MAP_FA, 0, 10);
    host.must_break(Rule::CommandOrder, Opcode::RUN_FW, 0, &[]);
}

#[test]
fn other_options_refine_a_profile_wherever_they_stand() {
    for config in [
        "connectx3,windows=on,firmware=2.7.1,profile=connectx-2.6",
        "connectx3,profile=connectx-2.6,windows=on,firmware=2.7.1",
    ] {
        let caps = caps(config);
        assert!(caps.windows() && !caps.timestamps());
        assert_eq!((version(config), caps.log_max_eqs()), ([2, 7, 1], 9));
    }
    assert_eq!(
        caps(&format!("{},limits=low", PROFILES[0])).log_max_eqs(),
        5
    );
}

#[test]
fn a_bad_profile_quirk_or_version_is_explained() {
    for (config, cause) in [
        ("arbel,profile=connectx-2.6", "is for the chip connectx3"),
        ("tavor,profile=a", "are generic, infinihost3-4.6"),
        ("tavor,profile", "are generic, infinihost3-4.6"),
        ("tavor,quirk=secure-host", "expected one of boot-rom, "),
        ("arbel,firmware=5.3", "expected three numbers"),
        ("arbel,firmware=5.3.65536", "expected three numbers"),
        ("connectx3,fault=overheat", "only a guest can ask"),
        (
            "connectx3,profile=connectx-2.6,quirk=secure-host",
            "quirk=secure-host needs management-events=on",
        ),
    ] {
        let error = format!("{:#}", config.parse::<Config>().unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn intx_is_cleared_only_where_firmware_says() {
    let mut host = Host::alone(&format!("{},msix=off", PROFILES[1])).boot();
    host.must(Opcode::QUERY_ADAPTER, 0, &[]);
    let (word, mask) = registers::bit_position(host.output::<QueryAdapter>().inta_pin());
    let info = firmware(PROFILES[1]);
    assert_eq!(2 * info.clear_interrupt_bar(), UAR_BAR);
    host.events();
    let nop = command(Opcode::NOP, 0, 0);
    host.post(nop.with_control(nop.control().with_event(true)), &[]);
    let unmask = || {
        host.world.borrow_mut().fabric.function(0).mask_intx(false);
        host.interrupts.load(Ordering::Relaxed)
    };

    host.write_register(ih::CLEAR_INTERRUPT + word, mask);
    assert_eq!((unmask(), host.violations()), (2, vec![Rule::BadRegister]));
    let offset = info.clear_interrupt() as usize + word;
    (host.world.borrow_mut().fabric).write_bar(0, UAR_BAR, offset, &mask.to_be_bytes());
    assert_eq!(unmask(), 2);
}

#[test]
fn a_new_eq_is_filled_and_still_empty() {
    for chip in CHIPS {
        let mut host = Host::alone(chip).boot();
        let slot = host.read(&host.eq.unwrap(), 0, Eqe::SIZE - 1);
        assert_eq!((slot, host.events()), (vec![0xee; Eqe::SIZE - 1], vec![]));
    }
}

#[test]
fn a_tavor_srq_has_requests_of_a_power_of_two_within_the_limit() {
    let mut host = Host::alone("tavor").boot();
    for units in [3, 64] {
        let context = TavorSrqContext::zeroed().with_stride(units);
        host.must_break(
            Rule::BadParameter,
            Opcode::SW2HW_SRQ,
            99,
            &context.to_bytes(),
        );
    }
}

#[test]
fn to_connectx_a_byte_count_of_zero_is_two_gibibytes() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        let (own, far) = (a.register(1), b.register(1));
        a.write(&own, 0, b"x");
        b.receive(&mut to, &[far.local(0, 0), far.local(1, 1)]);
        b.receive(&mut to, &[]);
        for length in [1, 0] {
            a.send(&mut from, Op::SEND, &[&own.local(0, length).to_bytes()]);
        }
        let expected = match chip {
            "connectx3" => (b"x\0", Some(Syndrome::LOCAL_LENGTH)),
            _ => (b"\0x", None),
        };
        assert_eq!(b.read(&far, 0, 2), expected.0, "{chip}");
        assert_eq!(a.errors(&mut from), [None, expected.1], "{chip}");
    }
}

#[test]
fn large_cqes_and_large_eqes_go_together_where_both_are_offered() {
    let mut host = Host::alone("connectx3");
    host.start_firmware();
    let both = host.init_hca();
    for one in [both.with_cqe_64(false), both.with_eqe_64(false)] {
        host.must_break(Rule::BadParameter, Opcode::INIT_HCA, 0, &one.to_bytes());
    }
    for config in ["connectx3,cqe-size=32", "connectx3,eqe-size=32"] {
        Host::alone(config).boot();
    }
}

#[test]
fn a_healthy_connectx_has_old_text_after_the_first_word_of_its_error_buffer() {
    let host = Host::alone("connectx3").boot();
    let buffer = host.read_register(firmware("connectx3").error_buffer() as usize, 64);
    assert!(buffer[..4] == [0; 4] && !buffer[4..].contains(&0));
}

#[test]
fn tables_that_hold_no_objects_of_the_driver_need_room_too() {
    let mut host = Host::alone("arbel");
    host.start_firmware();
    let good = host.tables();
    let taken = good.cq_base() & !0xff;
    for bad in [
        good.with_eec_base(taken),
        good.with_aux_base(taken),
        good.with_mtt_base(taken),
        good.with_responder_base(taken),
        good.with_uar_scratch_base(taken),
        good.with_uar_context_base(taken),
    ] {
        host.must_break(Rule::BadParameter, Opcode::INIT_HCA, 0, &bad.to_bytes());
    }
    host.must(Opcode::INIT_HCA, 0, &good.to_bytes());
}

#[test]
fn an_infinihost_is_left_alone_until_its_configuration_is_restored() {
    for chip in CHIPS {
        let host = Host::alone(chip).boot();
        host.write_register(registers::RESET, registers::RESET_VALUE);
        host.read_register(registers::HCR, 4);
        host.write_register(registers::HCR, 0);
        let mistakes = if chip == "connectx3" { 0 } else { 2 };
        assert_eq!(host.violations(), vec![Rule::BadRegister; mistakes]);
        host.write_config(4, &[6, 0]);
        assert_eq!(host.read_register(registers::HCR, 4), [0; 4]);
    }
}

#[test]
fn firmware_that_is_left_running_writes_once_bus_mastering_is_back() {
    let toggle = |host: &Host| [2, 6].map(|command| host.write_config(4, &[command, 0]));
    for chip in CHIPS {
        let mut host = Host::alone(chip).boot();
        toggle(&host);
        // Tavor's firmware lives on the card.
        assert_eq!(host.peek(RAM, 8) == [0; 8], chip == "tavor");

        // Its own driver may go on, but a new one has let it loose on memory that it does not own.
        host.must(Opcode::NOP, 0, &[]);
        host.reset();
        assert_eq!(host.violations(), []);
        let host = Host::new(&host.world, 0, chip).boot();
        toggle(&host);
        host.reset();
        assert_eq!(host.violations(), [Rule::LeftRunning]);

        host.poke(RAM, &[0; 8]);
        toggle(&host);
        host.reset();
        assert_eq!((host.peek(RAM, 8), host.violations()), (vec![0; 8], vec![]));
    }
}
