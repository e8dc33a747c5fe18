// SPDX-License-Identifier: GPL-2.0

//! InfiniBand multicast groups, in whichever way the adapter steers.

use crate::{
    caps::SteeringMode,
    cmd::Cmd,
    hca::Hca,
    mcg::{
        Gid,
        McgTable, //
    },
    rule,
    undo::Undo, //
};
use hca::{
    connectx::{
        rule_priority,
        FlowRule,
        InfinibandSpec,
        SpecHeader,
        SpecType,
        PROTOCOL_INFINIBAND, //
    },
    multicast::Member, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// A QP in a group, under device-managed steering.
struct Attachment {
    key: (Gid, u32),
    count: u32,
    _rule: Undo,
}

/// The groups of one adapter.
#[pin_data]
pub struct Groups {
    /// The table of groups, unless steering is device-managed. B0 has Ethernet addresses there too.
    pub(crate) table: Option<McgTable>,
    /// The groups otherwise.
    #[pin]
    rules: Mutex<KVec<Attachment>>,
    /// How many QPs one group can have.
    pub max_members: u32,
    cmd: Arc<Cmd>,
}

impl Groups {
    /// Starts with no groups.
    pub fn new(hca: &Hca) -> Result<Arc<Self>> {
        let is_hashed = hca.caps.features.steering != SteeringMode::DeviceManaged;
        let table = is_hashed.then(|| McgTable::new(hca)).transpose()?;
        let max_members = match &table {
            Some(table) => table.max_members,
            None => hca.caps.dev.max_rule_qps().into(),
        };
        let groups = pin_init!(Self {
            table,
            rules <- new_mutex!(KVec::new()),
            max_members,
            cmd: hca.cmd.clone(),
        });
        Arc::pin_init(groups, GFP_KERNEL)
    }

    /// Adds a QP of `port` to a group. However often it is added, it gets one copy of each packet.
    pub fn attach(&self, gid: Gid, member: Member, port: u8) -> Result {
        if let Some(table) = &self.table {
            return table.attach(PROTOCOL_INFINIBAND, gid, member);
        }
        let (mut rules, key) = (self.rules.lock(), (gid, member.qpn()));
        if let Some(known) = rules.iter_mut().find(|known| known.key == key) {
            known.count = known.count.checked_add(1).ok_or(ENOMEM)?;
            return Ok(());
        }
        let rule = FlowRule::zeroed()
            .with_priority(rule_priority::NIC)
            .with_allow_loopback(!member.block_loopback())
            .with_port(port)
            .with_qpn(member.qpn());
        let group = InfinibandSpec::zeroed()
            .with_header(SpecHeader::new(SpecType::INFINIBAND))
            .with_gid(gid)
            .with_gid_mask([u8::MAX; 16]);
        let attachment = Attachment {
            key,
            count: 1,
            _rule: rule::attach(&self.cmd, rule, &[group.words()])?,
        };
        Ok(rules.push(attachment, GFP_KERNEL)?)
    }

    /// Undoes one attachment. `EINVAL` if there is none.
    pub fn detach(&self, gid: Gid, qpn: u32) -> Result {
        if let Some(table) = &self.table {
            return table.detach(gid, qpn);
        }
        let mut rules = self.rules.lock();
        let known = rules.iter_mut().find(|known| known.key == (gid, qpn));
        known.ok_or(EINVAL)?.count -= 1;
        rules.retain(|known| known.count != 0);
        Ok(())
    }
}
