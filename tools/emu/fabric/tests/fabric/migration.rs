// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Automatic path migration, from port 1 to port 2.

use std::time::Duration;

use hca::{
    command::Opcode,
    connectx as cx,
    event::EventType,
    infinihost as ih,
    qp::{AddressVector, MigrationState, OptionalParams, QpContext, QpMailbox, Service},
    wqe::{RemoteSegment, SendOpcode, Syndrome},
};

use crate::host::{pair, Chip, Host, Qp, CHIPS, SECOND_PORT_LIDS};

struct End {
    host: Host,
    qp: Qp,
}

impl End {
    /// Sets the state, and loads an alternate path from port 2 if there is a LID for it.
    fn set(&mut self, state: MigrationState, dlid: Option<u16>) {
        let shared = QpContext::zeroed().with_migration_state(state);
        let address = AddressVector::zeroed().with_dlid(dlid.unwrap_or(0));
        let context = if self.host.chip == Chip::ConnectX {
            let path = cx::Path::zeroed()
                .with_address(address)
                .with_second_port(true)
                .with_ack_timeout(10);
            cx::QpContext::zeroed()
                .with_shared(shared)
                .with_alternate_path(path)
                .shared()
        } else {
            let path = ih::Path::zeroed()
                .with_address(address.with_port(2))
                .with_ack_timeout(10);
            ih::QpContext::zeroed()
                .with_shared(shared)
                .with_alternate_path(path)
                .shared()
        };
        let optional = OptionalParams::zeroed()
            .with_migration_state(true)
            .with_alternate_path(dlid.is_some());
        let mailbox = QpMailbox::zeroed()
            .with_optional(optional)
            .with_context(context);
        self.host
            .must(Opcode::RTS2RTS_QP, self.qp.number, &mailbox.to_bytes());
    }

    /// The migration state, and the LID that the primary path leads to.
    fn path(&mut self) -> (MigrationState, u16) {
        let shared = self.host.context(&self.qp);
        let address = match self.host.chip {
            Chip::ConnectX => cx::QpContext::zeroed()
                .with_shared(shared)
                .primary_path()
                .address(),
            _ => ih::QpContext::zeroed()
                .with_shared(shared)
                .primary_path()
                .address(),
        };
        (shared.migration_state(), address.dlid())
    }

    /// The status of an empty write, once all its retries have had their time.
    fn write(&mut self) -> Option<Syndrome> {
        self.host.send(
            &mut self.qp,
            SendOpcode::WRITE,
            &[&RemoteSegment::zeroed().to_bytes()],
        );
        self.host.wait(Duration::from_secs(1));
        self.host.errors(&mut self.qp)[0]
    }

    fn second_lid(&self) -> u16 {
        SECOND_PORT_LIDS + self.host.lid()
    }
}

fn connected(config: &str) -> [End; 2] {
    let mut hosts = pair(config);
    Host::activate(&mut hosts, 2);
    let [mut a, mut b] = hosts;
    let (from, to) = a.connect_to(&mut b, Service::RC);
    [End { host: a, qp: from }, End { host: b, qp: to }]
}

fn rearm(a: &mut End, b: &mut End) {
    a.set(MigrationState::REARM, Some(b.second_lid()));
    b.set(MigrationState::REARM, Some(a.second_lid()));
    assert_eq!(a.write(), None);
}

fn assert_both_migrated(a: &mut End, b: &mut End) {
    assert_eq!(a.path(), (MigrationState::MIGRATED, b.second_lid()));
    assert_eq!(b.path(), (MigrationState::MIGRATED, a.second_lid()));
    for end in [a, b] {
        assert_eq!(end.write(), None);
        assert_eq!(end.host.event_kinds(), [EventType::PATH_MIGRATED]);
    }
}

#[test]
fn a_path_is_armed_only_once_both_ends_have_asked() {
    for chip in CHIPS {
        let [mut a, mut b] = connected(chip);
        a.set(MigrationState::REARM, Some(b.second_lid()));
        assert_eq!((a.write(), b.write()), (None, None));
        assert_eq!(
            (a.path().0, b.path().0),
            (MigrationState::REARM, MigrationState::MIGRATED)
        );

        rearm(&mut a, &mut b);
        assert_eq!(
            (a.path(), b.path()),
            ((MigrationState::ARMED, 2), (MigrationState::ARMED, 1))
        );
    }
}

#[test]
fn the_peer_follows_a_migration_that_software_asks_for() {
    for chip in CHIPS {
        let [mut a, mut b] = connected(chip);
        rearm(&mut a, &mut b);
        a.set(MigrationState::MIGRATED, None);
        assert_eq!(a.write(), None);
        assert_both_migrated(&mut a, &mut b);
    }
}

#[test]
fn a_connection_migrates_when_its_retries_run_out() {
    for (config, status) in [
        ("connectx3", None),
        ("tavor", None),
        ("arbel", None),
        ("arbel,migration=off", Some(Syndrome::RETRY_EXCEEDED)),
    ] {
        let [mut a, mut b] = connected(config);
        rearm(&mut a, &mut b);
        b.host.must(Opcode::CLOSE_PORT, 1, &[]);
        b.host.events();

        assert_eq!(a.write(), status, "{config}");
        if status.is_none() {
            assert_both_migrated(&mut a, &mut b);
        }
    }
}

#[test]
fn a_migration_to_another_path_than_the_alternate_one_is_refused() {
    let [mut a, mut b] = connected("connectx3");
    rearm(&mut a, &mut b);
    b.set(MigrationState::ARMED, Some(a.second_lid() + 5));
    a.set(MigrationState::MIGRATED, None);

    assert_eq!(a.write(), Some(Syndrome::RETRY_EXCEEDED));
    assert_eq!(b.host.event_kinds(), [EventType::PATH_MIGRATION_FAILED; 3]);
    assert_eq!(b.path(), (MigrationState::ARMED, 1));
}
