// SPDX-License-Identifier: GPL-2.0

//! The commands and masks of QP state changes, on each chip.

use hca::{
    command::{input_modifier::SQ_DRAINED_EVENT, Opcode},
    connectx as cx,
    qp::{AddressVector, MigrationState, OptionalParams, QpMailbox, QpState as S},
};
use mlxrs_core::{
    caps::Caps,
    hal::{connectx::ConnectX, infinihost::InfiniHost},
    qp::transition::{
        FullPath, Path, QpChange, QpHal, QpSetup, Remembered, RoceRoute, RoceSource, Transition,
    },
};
use queue::{layout::Transport, wqe::Access, Error, Result};

const CONNECTX: &dyn QpHal = &ConnectX {
    senses_ports: false,
};
const CHIPS: [&dyn QpHal; 3] = [CONNECTX, &InfiniHost::Tavor, &InfiniHost::Arbel];
const ALL: Access = Access {
    local_write: true,
    remote_read: true,
    remote_write: true,
    remote_atomic: true,
    bind: true,
};

fn caps() -> Caps {
    let mut caps = Caps::default();
    (caps.limits.initiator_depth, caps.limits.responder_depth) = (128, 16);
    for port in &mut caps.ports {
        (port.infiniband, port.pkeys) = (true, 64);
    }
    caps
}

fn setup(is_user: bool) -> QpSetup {
    QpSetup {
        qpn: 0x48,
        transport: Transport::Rc,
        lso: false,
        sends_v2: false,
        keeps_fcs: false,
        signal_all: false,
        is_user,
        pd: 1,
        send_cqn: 2,
        receive_cqn: 3,
        srqn: None,
        xrcd: 0,
        layout: Default::default(),
        ring: Default::default(),
        doorbells: Default::default(),
    }
}

/// Port 1, every access allowed, and reads served.
const LAST: Remembered = Remembered {
    port: 1,
    access: ALL,
    responder_depth: 4,
    flow: 0,
};

#[test]
fn a_raw_packet_qp_needs_an_ethernet_port() {
    let (mut caps, mut setup) = (caps(), setup(true));
    (caps.ports[1].infiniband, caps.ports[1].roce) = (false, true);
    setup.transport = Transport::RawPacket;
    let is_allowed = |port| {
        let change = QpChange {
            port: Some(port),
            ..QpChange::default()
        };
        Transition::new(&caps, &setup, LAST, (S::RESET, S::INIT), &change).is_ok()
    };
    assert_eq!([1, 2].map(is_allowed), [false, true]);
}

fn mailbox(hal: &dyn QpHal, states: (S, S), change: &QpChange) -> Result<QpMailbox> {
    Transition::new(&caps(), &setup(true), LAST, states, change)?.mailbox(hal, &caps())
}

fn changing(set: impl FnOnce(&mut QpChange)) -> QpChange {
    let mut change = QpChange::default();
    set(&mut change);
    change
}

type Attribute = (
    fn(&mut QpChange),
    fn(OptionalParams, bool) -> OptionalParams,
);

fn with_access(mask: OptionalParams) -> OptionalParams {
    mask.with_remote_read(true)
        .with_remote_write(true)
        .with_remote_atomic(true)
}

/// How to give each attribute, and the bits that it sets on a ConnectX or else on an InfiniHost.
const ATTRIBUTES: [Attribute; 13] = [
    (|it| it.access = Some(ALL), |mask, _| with_access(mask)),
    (
        |it| it.pkey_index = Some(1),
        |mask, _| mask.with_pkey_index(true),
    ),
    (|it| it.qkey = Some(1), |mask, _| mask.with_qkey(true)),
    (
        |it| it.timeout = Some(1),
        |mask, _| mask.with_ack_timeout(true),
    ),
    (
        |it| it.retry_count = Some(1),
        |mask, _| mask.with_retry_count(true),
    ),
    (
        |it| it.min_rnr_timer = Some(1),
        |mask, _| mask.with_min_rnr_timer(true),
    ),
    (
        |it| it.max_rd_atomic = Some(1),
        |mask, _| mask.with_initiator_depth(true),
    ),
    (
        |it| it.max_dest_rd_atomic = Some(1),
        |mask, _| with_access(mask).with_responder_depth(true),
    ),
    (
        |it| it.migration_state = Some(MigrationState::REARM),
        |mask, _| mask.with_migration_state(true),
    ),
    (
        |it| {
            it.alt_path = Some(FullPath {
                path: path(2),
                ..FullPath::default()
            })
        },
        |mask, _| mask.with_alternate_path(true),
    ),
    (
        |it| it.rnr_retry = Some(1),
        |mask, connectx| mask.with_rnr_retry(true).with_primary_rnr_retry(!connectx),
    ),
    (
        |it| it.path = Some(path(1)),
        |mask, connectx| mask.with_primary_path(true).with_schedule_queue(connectx),
    ),
    (
        |it| it.port = Some(1),
        |mask, connectx| mask.with_schedule_queue(connectx).with_port(!connectx),
    ),
];

fn path(port: u8) -> Path {
    Path {
        address: AddressVector::zeroed().with_dlid(0x100 + u16::from(port)),
        port,
        service_level: 4 + port,
        roce: None,
    }
}

#[test]
fn the_mask_has_the_bits_of_exactly_the_attributes_that_are_given() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let chip = random.usize(..CHIPS.len());
        let (mut change, mut expected) = (QpChange::default(), OptionalParams::zeroed());
        for (give, bits) in ATTRIBUTES.into_iter().filter(|_| random.u8(..4) == 0) {
            give(&mut change);
            expected = bits(expected, chip == 0);
        }
        let mailbox = mailbox(CHIPS[chip], (S::SQ_DRAINED, S::SQ_DRAINED), &change).unwrap();
        assert_eq!(mailbox.optional(), expected, "chip {chip}: {change:?}");
    }
}

#[test]
fn a_responder_depth_of_zero_refuses_reads_and_atomics() {
    for (hal, depth) in CHIPS.into_iter().flat_map(|hal| [(hal, 0), (hal, 3)]) {
        let change = changing(|it| it.max_dest_rd_atomic = Some(depth));
        let context = mailbox(hal, (S::INIT, S::RTR), &change).unwrap().context();
        assert_eq!(
            (
                context.remote_write(),
                context.remote_read(),
                context.remote_atomic()
            ),
            (true, depth != 0, depth != 0)
        );
        assert_eq!(
            context.log_responder_depth(),
            if depth == 0 { 0 } else { 2 }
        );
    }
}

#[test]
fn both_paths_decode_as_they_were_given() {
    let alternate = FullPath {
        path: path(1),
        pkey_index: 63,
        timeout: 20,
    };
    let change = changing(|it| {
        (it.port, it.path, it.alt_path) = (Some(2), Some(path(2)), Some(alternate));
        (it.pkey_index, it.timeout, it.rnr_retry) = (Some(7), Some(14), Some(6));
    });
    let fields = |it: FullPath| {
        (
            it.path.address.dlid(),
            it.path.port,
            it.path.service_level,
            it.pkey_index,
            it.timeout,
        )
    };
    for hal in CHIPS {
        let paths = hal.paths(
            &mailbox(hal, (S::INIT, S::RTR), &change).unwrap().context(),
            &caps(),
        );
        assert_eq!(fields(paths.primary), (0x102, 2, 6, 7, 14));
        assert_eq!(
            (fields(paths.alternate), paths.rnr_retry),
            (fields(alternate), 6)
        );
    }
}

#[test]
fn values_beyond_the_limits_are_refused() {
    let beyond = [
        changing(|it| it.port = Some(0)),
        changing(|it| it.port = Some(3)),
        changing(|it| it.pkey_index = Some(64)),
        changing(|it| it.max_rd_atomic = Some(129)),
        changing(|it| it.max_dest_rd_atomic = Some(17)),
        changing(|it| {
            it.alt_path = Some(FullPath {
                path: path(2),
                pkey_index: 64,
                timeout: 0,
            })
        }),
    ];
    for change in beyond {
        assert_eq!(
            mailbox(CONNECTX, (S::INIT, S::RTR), &change),
            Err(Error::Invalid),
            "{change:?}"
        );
    }
    let change = changing(|it| it.path_mtu = Some(5));
    assert_eq!(
        CHIPS.map(|hal| mailbox(hal, (S::INIT, S::RTR), &change).is_ok()),
        [true, false, false]
    );
}

#[test]
fn only_a_kernel_qp_may_use_the_reserved_lkey() {
    for is_user in [false, true] {
        let (setup, change) = (setup(is_user), QpChange::default());
        let transition =
            Transition::new(&caps(), &setup, LAST, (S::RESET, S::INIT), &change).unwrap();
        let context = transition.mailbox(CONNECTX, &caps()).unwrap().context();
        assert_eq!(context.reserved_lkey(), !is_user);
    }
}

#[test]
fn each_pair_of_states_has_its_command() {
    let (setup, change) = (setup(true), changing(|it| it.notify_drained = true));
    let command = |from, to| Transition::new(&caps(), &setup, LAST, (from, to), &change)?.command();
    assert_eq!(command(S::RESET, S::INIT), Ok((Opcode::RST2INIT_QP, 0x48)));
    assert_eq!(
        command(S::SQ_ERROR, S::RTS),
        Ok((Opcode::SQERR2RTS_QP, 0x48))
    );
    assert_eq!(command(S::RTR, S::ERROR), Ok((Opcode::TO_ERR_QP, 0x48)));
    assert_eq!(
        command(S::RTS, S::SQ_DRAINED),
        Ok((Opcode::RTS2SQD_QP, 0x48 | SQ_DRAINED_EVENT))
    );
    assert_eq!(command(S::RESET, S::RTS), Err(Error::Invalid));
}

/// Port 1 is a RoCE port of a ConnectX-3 Pro, and port 2 an InfiniBand one.
fn roce_mailbox(states: (S, S), last: Remembered, change: &QpChange) -> Result<QpMailbox> {
    let mut caps = caps();
    (caps.ports[0].infiniband, caps.ports[0].roce) = (false, true);
    caps.dev = caps.dev.with_roce_v2(true);
    Transition::new(&caps, &setup(true), last, states, change)?.mailbox(CONNECTX, &caps)
}

fn roce_path(port: u8) -> Path {
    let roce = Some(RoceRoute {
        destination: 0x0200_0000_0001,
        is_v2: true,
    });
    Path { roce, ..path(port) }
}

#[test]
fn a_roce_path_has_the_drivers_indices_whatever_its_path_bits() {
    let mut path = roce_path(1);
    path.address = path.address.with_source_path_bits(9);
    let change = changing(|it| {
        it.path = Some(path);
        it.roce_source = Some(RoceSource {
            mac_index: 3,
            vlan_index: Some(2),
        });
    });
    let context = roce_mailbox((S::INIT, S::RTR), LAST, &change)
        .unwrap()
        .context();
    let context = cx::QpContext::zeroed().with_shared(context);
    let found = cx::RocePath::zeroed().with_path(context.primary_path());
    assert_eq!(found.path().address().source_path_bits(), 3);
    assert_eq!(
        (found.tagged(), found.vlan_index(), found.priority()),
        (true, 2, 5)
    );
    assert_eq!(found.destination_mac(), 0x0200_0000_0001);
    assert_eq!(
        cx::RoceContext::zeroed().with_qp(context).version(),
        cx::RoceVersion::V2
    );
}

#[test]
fn a_path_must_be_of_its_ports_protocol() {
    let on = |port| Remembered { port, ..LAST };
    let to = |path| changing(|it| it.path = Some(path));
    let (ready, drained) = ((S::INIT, S::RTR), (S::SQ_DRAINED, S::SQ_DRAINED));
    for (states, last, change) in [
        (ready, on(1), to(path(1))),
        (ready, on(1), to(roce_path(2))),
        (ready, on(2), to(roce_path(1))),
        (drained, on(2), changing(|it| it.port = Some(1))),
    ] {
        assert_eq!(roce_mailbox(states, last, &change), Err(Error::Invalid));
    }
    assert!(roce_mailbox(ready, on(2), &to(path(2))).is_ok());
}
