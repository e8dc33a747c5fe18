// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX: secure-host firmware, which takes the subnet manager's Sets away from the driver.

use hca::{
    connectx::{modifier, MadDemux},
    mad::{Attribute, Class, Mad},
    packet::PERMISSIVE_LID,
};

use super::{check_modifier, management::is_subnet_set, Command, Reply};
use crate::{
    adapter::{Adapter, Device},
    subnet::{Message, Payload},
};

/// Drivers only compare these masks with zero, and hand them back.
const RESTRICTIONS: MadDemux = MadDemux::zeroed()
    .with_set(0x0000_00f2)
    .with_get_response(0x0000_00ff)
    .with_trap(0x0000_0002)
    .with_trap_repress(0x0000_0002);

impl Adapter {
    pub(super) fn demultiplex_mads(&mut self, command: &Command) -> Reply {
        check_modifier(
            command,
            &[
                modifier::CONFIGURE_DEMUX,
                modifier::QUERY_DEMUX_RESTRICTIONS,
            ],
        )?;
        require!(
            command.input_modifier == Class::SUBNET.bits(),
            BadParameter,
            "only subnet management is restricted"
        );
        if command.modifier == modifier::QUERY_DEMUX_RESTRICTIONS {
            return self.device.outbox(command)?.put(&RESTRICTIONS);
        }
        let wanted: MadDemux = self.device.inbox(command)?.get();
        require!(
            wanted == RESTRICTIONS,
            BadParameter,
            "{wanted:x?} is not what firmware asked for"
        );
        self.device.intercepts_sets = true;
        Ok(0)
    }
}

impl Device {
    /// Answers a message for QP0 if it is firmware's to answer, and says whether it was.
    pub(crate) fn intercept(&mut self, port: u8, message: &Message) -> bool {
        let is_own = |mad: &Mad| is_subnet_set(mad) && mad.attribute() != Attribute::SM_INFO;
        let candidate = (self.intercepts_sets && message.management).then(|| message.mad());
        let Some(mad) = candidate.flatten().filter(is_own) else {
            return false;
        };
        let (directed, hops) = (mad.class() == Class::SUBNET_DIRECTED, mad.hop_count());
        let mut way_back = mad.return_path();
        let ends_here = mad.hop_pointer() == hops && usize::from(hops) < way_back.len();
        if directed && !ends_here || !self.agent.admits(port, &mad) {
            return true;
        }

        let mut response = self.respond(port, &mad);
        let mut source = message.dlid;
        if directed {
            way_back[usize::from(hops)] = port;
            response = response.with_returning(true).with_return_path(way_back);
            source = PERMISSIVE_LID;
        }
        let payload = Payload::Bytes(response.to_bytes().into());
        self.responses
            .push_back((port, Message::datagram(source, message.slid, payload)));
        true
    }
}
