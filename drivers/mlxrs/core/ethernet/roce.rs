// SPDX-License-Identifier: GPL-2.0

//! What RoCE needs of an Ethernet port: its GID table, and the source addresses of its QPs.

use super::{
    addresses::Claim,
    port::Port, //
};
use crate::{
    caps::SteeringMode,
    cmd::Command,
    qp::transition::RoceSource, //
};
use hca::{
    command::Opcode,
    connectx::{
        modifier,
        DeviceConfig,
        GidEntry,
        InterfaceCounter,
        PortSetting,
        RoceAddress,
        RoceVersion,
        GID_TABLE_ENTRIES, //
    },
    packet::ROCE_V2_PORT, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use queue::connectx::roce::ipv4_of;

/// Keeps a MAC and a VLAN in their port's tables. Dropping it may sleep.
pub struct SourceAddress {
    mac: Option<Claim>,
    vlan: Option<Claim>,
}

impl SourceAddress {
    /// How a QP's context names them.
    pub fn indices(&self) -> RoceSource {
        RoceSource {
            mac_index: self.mac.as_ref().map_or(0, |it| it.index),
            vlan_index: self.vlan.as_ref().map(|it| it.index),
        }
    }
}

struct Gid {
    address: RoceAddress,
    /// The port only takes RoCE packets for a MAC that is in its table.
    _source: SourceAddress,
}

/// An Ethernet port that carries verbs.
#[pin_data]
pub struct RocePort {
    #[pin]
    gids: Mutex<KVec<Option<Gid>>>,
    /// The port as a whole.
    pub port: Port,
}

impl RocePort {
    /// Starts with no GIDs.
    pub fn new(port: Port) -> Result<Arc<Self>> {
        if port.hca().caps.dev.roce_v2() {
            let config = DeviceConfig::zeroed()
                .with_change_roce_v2_port(true)
                .with_roce_v2_port(ROCE_V2_PORT);
            let command = Command::new(Opcode::CONFIG_DEV).with_modifier(modifier::SET_CONFIG);
            port.cmd().send(command, &config)?;
        }
        let mut gids = KVec::with_capacity(port.caps.gids.into(), GFP_KERNEL)?;
        for _ in 0..port.caps.gids {
            gids.push(None, GFP_KERNEL)?;
        }
        let this = pin_init!(Self {
            gids <- new_mutex!(gids),
            port,
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Puts `mac` and `vlan` in the port's tables. `ENOSPC` if one is full, and `EOPNOTSUPP` if the
    /// port cannot have that MAC.
    pub fn source(&self, mac: u64, vlan: Option<u16>) -> Result<SourceAddress> {
        let tables = self.port.tables()?;
        // Under A0 the first MAC is the interface's, and another would have its frames steered away.
        let has_macs = self.port.hca().caps.features.steering != SteeringMode::A0;
        if !has_macs && mac != tables.address.load(Relaxed) {
            return Err(EOPNOTSUPP);
        }
        let mac = has_macs.then(|| Claim::new(&tables.macs, mac));
        Ok(SourceAddress {
            mac: mac.transpose()?,
            vlan: vlan
                .map(|it| Claim::new(&tables.vlans, it.into()))
                .transpose()?,
        })
    }

    /// The source of a datagram QP, which has the interface's MAC whatever GID it sends from.
    pub fn default_source(&self) -> Result<SourceAddress> {
        self.source(self.port.tables()?.address.load(Relaxed), None)
    }

    /// What its QPs have sent and received. `EOPNOTSUPP` if firmware does not count.
    pub fn counters(&self) -> Result<InterfaceCounter> {
        let index = self.port.hca().caps.roce_counter(self.port.number);
        let command = Command::on(Opcode::QUERY_IF_STAT, index.ok_or(EOPNOTSUPP)?.into());
        Ok(self.port.cmd().query(command)?)
    }

    /// Fills in entry `index` of the GID table. After an error the entry is empty.
    pub fn add_gid(&self, index: u16, gid: [u8; 16], is_v2: bool, mac: u64) -> Result {
        let address = RoceAddress::zeroed()
            .with_gid(gid)
            .with_is_ipv6(is_v2 && ipv4_of(gid).is_none())
            .with_version(if is_v2 {
                RoceVersion::V2
            } else {
                RoceVersion::V1
            });
        let entry = Gid {
            address,
            _source: self.source(mac, None)?,
        };
        self.set_gid(index, Some(entry))
            .inspect_err(|_| self.remove_gid(index))
    }

    /// Empties entry `index`.
    pub fn remove_gid(&self, index: u16) {
        // If firmware refuses, the next change of the table takes the GID out.
        let _ = self.set_gid(index, None);
    }

    fn set_gid(&self, index: u16, entry: Option<Gid>) -> Result {
        let mut gids = self.gids.lock();
        let place = gids.get_mut(usize::from(index)).ok_or(EINVAL)?;
        // The old entry's MAC stays until its GID has gone, and no mailbox is held any more.
        let _old = core::mem::replace(place, entry);
        self.write_gids(&gids)
    }

    fn write_gids(&self, gids: &[Option<Gid>]) -> Result {
        let has_versions = self.port.hca().caps.dev.roce_v2();
        let mut session = self.port.cmd().session();
        for index in 0..GID_TABLE_ENTRIES {
            let entry = gids.get(index).and_then(Option::as_ref);
            let address = entry.map(|it| it.address).unwrap_or_default();
            match has_versions {
                true => session.append(address.words()),
                false => session.append(GidEntry::zeroed().with_gid(address.gid()).words()),
            }
        }
        session.execute(self.port.set_port(match has_versions {
            true => PortSetting::ROCE_ADDRESSES,
            false => PortSetting::GID_TABLE,
        }))?;
        Ok(())
    }
}
