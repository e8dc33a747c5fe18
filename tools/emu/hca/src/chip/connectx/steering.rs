// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of B0 and device-managed steering that no other chip has.

use hca::command::{Status, MAILBOX_SIZE};
use hca::connectx::{self as cx, FlowRule, RuleType, SpecHeader, SpecType};
use hca::multicast::Group;

use super::ethernet::port_at;
use crate::ethernet::{Rule, Spec};
use crate::firmware::{Command, Hca, Mailbox, Reply};

const WORD: usize = size_of::<u32>();

/// WRITE_MCG of the entry for the frames that match no other.
pub(super) fn write_default_group(hca: &mut Hca, command: &Command) -> Reply {
    require!(
        hca.device.params.init.unicast_steering() && !hca.device.params.init.managed_steering(),
        CommandOrder,
        "only B0 steering has default entries"
    );
    let number = (command.input_modifier >> 16) as u8;
    let mailbox = command.inbox(&hca.device)?;
    let count = mailbox.get::<Group>().member_count() as usize;
    require!(
        Group::SIZE + count * WORD <= hca.device.ports.mcgs.entry_size,
        BadParameter,
        "an entry has no room for {count} QPs"
    );
    let filters = &mut port_at(hca, number)?.filters;
    let list = match command.input_modifier == cx::default_group(number, true) {
        true => &mut filters.default_unicast,
        false => &mut filters.default_multicast,
    };
    *list = mailbox.get_table(Group::SIZE, count);
    Ok(0)
}

/// A verbs user chooses a rule's type, port and specifications, so only its form is the driver's
/// responsibility.
pub(super) fn attach_flow(hca: &mut Hca, command: &Command) -> Reply {
    require!(
        hca.device.params.init.managed_steering(),
        CommandOrder,
        "steering is not device-managed"
    );
    let end = command.input_modifier as usize * WORD;
    require!(
        (FlowRule::SIZE..=MAILBOX_SIZE).contains(&end),
        BadParameter,
        "a rule of {end} bytes"
    );
    let mailbox = command.inbox(&hca.device)?;
    let header: FlowRule = mailbox.get();
    let specs = decode_specs(&mailbox, end)?;
    let is_known = match header.kind() {
        RuleType::REGULAR => true,
        // mlx4_ib passes on the specification from which it has chosen between these two.
        RuleType::UNICAST_SNIFFER | RuleType::MULTICAST_SNIFFER => specs.len() <= 1,
        kind => kind.name().is_some() && specs.is_empty(),
    };
    if !is_known || hca.device.port(header.port()).is_none() {
        return Err(Status::BAD_PARAM.into());
    }
    let handle = hca.device.ethernet.rules.attach(Rule { header, specs });
    handle.ok_or(Status::EXCEED_LIM.into())
}

fn decode_specs(mailbox: &Mailbox, end: usize) -> Reply<Vec<Spec>> {
    let (mut specs, mut at) = (Vec::new(), FlowRule::SIZE);
    while at < end {
        let header: SpecHeader = mailbox.get_at(at);
        specs.push(match header.kind() {
            SpecType::ETHERNET => Spec::Ethernet(mailbox.get_at(at)),
            SpecType::INFINIBAND => Spec::Infiniband(mailbox.get_at(at)),
            SpecType::IPV4 => Spec::Ipv4(mailbox.get_at(at)),
            SpecType::TCP => Spec::Tcp(mailbox.get_at(at)),
            SpecType::UDP => Spec::Udp(mailbox.get_at(at)),
            _ => return Err(Status::BAD_PARAM.into()),
        });
        at += usize::from(header.word_count()) * WORD;
        require!(
            header == SpecHeader::new(header.kind()) && at <= end,
            BadParameter,
            "{header:x?} has the wrong size, or passes the rule's end"
        );
    }
    Ok(specs)
}

pub(super) fn detach_flow(hca: &mut Hca, command: &Command) -> Reply {
    let rule = hca.device.ethernet.rules.detach(command.input);
    require!(
        rule.is_some(),
        ObjectState,
        "no rule has the handle {:#x}",
        command.input
    );
    Ok(0)
}
