//! Quoron's protocol buffers: the public API, the peer protocol and the stored formats.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

#[allow(clippy::large_enum_variant, reason = "generated")]
mod generated {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/quoron.v1.rs"));
    }
    pub mod store {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/quoron.store.v1.rs"));
        }
    }
    pub mod peer {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/quoron.peer.v1.rs"));
        }
    }
}

pub use generated::{peer::v1 as peer, store::v1 as store, v1 as api};

/// The public API as an encoded `FileDescriptorSet`.
pub const API_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.binpb"));

/// The public API, for reflection.
pub fn api_pool() -> &'static DescriptorPool {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(API_DESCRIPTORS).expect("the build script wrote valid descriptors"));
    &POOL
}

/// The protobuf name of a top-level message, which is also its Rust name.
pub fn name_of<M: prost::Message>() -> &'static str {
    std::any::type_name::<M>().rsplit("::").next().unwrap_or_default()
}

/// The descriptor of a top-level message of the public API.
pub fn descriptor_of<M: prost::Message>() -> MessageDescriptor {
    api_pool().get_message_by_name(&format!("quoron.v1.{}", name_of::<M>())).expect("a message of the public API")
}

pub fn to_dynamic<M: prost::Message>(message: &M) -> DynamicMessage {
    DynamicMessage::decode(descriptor_of::<M>(), &*message.encode_to_vec()).expect("a message fits its own descriptor")
}

/// Protobuf JSON. Empty lists and texts are written too, so that a script finds every key.
pub fn to_json<M: prost::Message>(message: &M) -> serde_json::Result<serde_json::Value> {
    dynamic_to_json(&to_dynamic(message))
}

pub fn dynamic_to_json(message: &DynamicMessage) -> serde_json::Result<serde_json::Value> {
    let options = prost_reflect::SerializeOptions::new().skip_default_fields(false);
    message.serialize_with_options(serde_json::value::Serializer, &options)
}

impl From<store::command::Action> for store::Command {
    fn from(action: store::command::Action) -> Self {
        Self { call: None, audit: None, action: Some(action) }
    }
}
