// SPDX-License-Identifier: GPL-2.0

//! Management datagrams for firmware's agents.
//!
//! The adapter does not answer them by itself. They arrive on QP0 or QP1, ib_core offers them to
//! the driver, and the driver passes them on by command.

use hca::{
    command::{
        input_modifier::SOURCE_LID_SHIFT,
        modifier::{
            IGNORE_B_KEY,
            IGNORE_M_KEY,
            RECEIVE_INFO, //
        },
        Opcode,
        Status, //
    },
    mad::{
        Attribute,
        Class,
        Mad,
        MadIfc,
        MadStatus,
        Method, //
    },
    packet::Grh, //
};
use kernel::{
    prelude::*,
    sync::Mutex, //
};
use mlxrs_core::{
    caps::Features,
    cmd::{
        Command,
        Failure, //
    },
    hca::Hca,
    port::changes, //
};
use rdma::{
    device::NodeDesc,
    mad::{
        MadOutcome,
        MadRequest, //
    }, //
};

const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;

fn is_subnet_management(mad: &Mad) -> bool {
    matches!(mad.class(), Class::SUBNET | Class::SUBNET_DIRECTED)
}

fn is_for_firmware(features: &Features, mad: &Mad) -> bool {
    let is_request = matches!(mad.method(), Method::GET | Method::SET);
    if !is_subnet_management(mad) {
        return match mad.class() {
            Class::PERFORMANCE | Class::MELLANOX_1 | Class::MELLANOX_2 => is_request,
            Class::CONGESTION => is_request && features.congestion_mads,
            _ => false,
        };
    }
    (is_request || mad.method() == Method::TRAP_REPRESS)
        && mad.attribute() != Attribute::SM_INFO
        && (features.vendor_smps || mad.attribute().0 < FIRST_VENDOR_ATTRIBUTE)
}

// Inlining would keep the mailbox on the stack while events are raised.
#[inline(never)]
fn pass_on(hca: &Hca, request: &MadRequest<'_>, mad: &Mad) -> Result<Mad, Failure> {
    let mut input = MadIfc::zeroed().with_mad(*mad);
    let mut object = u32::from(request.port);
    // Firmware reports a wrong key by a trap, which needs to know the sender.
    let mut modifier = IGNORE_M_KEY | IGNORE_B_KEY;
    if let Some(source) = &request.source {
        input = input
            .with_qpn(source.qp_num)
            .with_source_qpn(source.src_qp)
            .with_service_level(source.sl)
            .with_path_bits(source.dlid_path_bits)
            .with_slid(source.slid)
            .with_pkey_index(source.pkey_index)
            .with_has_grh(source.grh.is_some())
            .with_grh(source.grh.map(Grh::from_bytes).unwrap_or_default());
        object |= u32::from(source.slid) << SOURCE_LID_SHIFT;
        modifier = RECEIVE_INFO
            | if request.ignore_mkey { IGNORE_M_KEY } else { 0 }
            | if request.ignore_bkey { IGNORE_B_KEY } else { 0 };
    }

    let command = Command::on(Opcode::MAD_IFC, object)
        .with_modifier(modifier)
        .expecting(Status::BAD_PKT);
    let mut session = hca.cmd.session();
    session.append(input.words());
    session.query(command)
}

/// Answers a datagram if it is for firmware. `description` replaces firmware's own.
pub(crate) fn process(
    hca: &Hca,
    description: &Mutex<NodeDesc>,
    request: &MadRequest<'_>,
    output: &mut rdma::mad::Mad,
) -> Result<MadOutcome> {
    let port = hca.port(request.port)?;
    let mad = Mad::from_bytes(request.mad);

    // Firmware hands its own traps to software, as if they had come from LID 0.
    if mad.method() == Method::TRAP && request.source.is_some_and(|source| source.slid == 0) {
        let cache = &port.cache;
        // Firmware repeats a trap until it is repressed, so one that cannot be sent is not lost.
        let _ = request.forward_trap(
            cache.sm_lid.get().try_into()?,
            cache.sm_service_level.get().try_into()?,
        );
        return Ok(MadOutcome::Consumed);
    }
    if !is_for_firmware(&hca.caps.features, &mad) {
        return Ok(MadOutcome::Unhandled);
    }

    let mut reply = match pass_on(hca, request, &mad) {
        Err(Failure::Refused(Status::BAD_PKT)) => return Ok(MadOutcome::Unhandled),
        result => result?,
    };
    if mad.method() == Method::TRAP_REPRESS {
        return Ok(MadOutcome::Consumed);
    }
    if is_subnet_management(&mad) && reply.status() == MadStatus::OK {
        if mad.method() == Method::SET {
            changes::watch(hca, port, &mad, &reply);
        }
        if mad.attribute() == Attribute::NODE_DESCRIPTION {
            reply = reply.with_data(*description.lock());
        }
    }
    if mad.class() == Class::SUBNET_DIRECTED {
        reply = reply.with_returning(true);
    }
    *output = reply.to_bytes();
    Ok(MadOutcome::Reply)
}
