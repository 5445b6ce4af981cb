//! Describes one access rule, for [`Admin::grant`](crate::Admin::grant).

use rdkafka::bindings::{
    rd_kafka_AclOperation_t as RawOperation, rd_kafka_AclPermissionType_t as Permission,
    rd_kafka_ResourcePatternType_t as Pattern, rd_kafka_ResourceType_t as Resource,
};

use crate::USER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

/// Allows [`USER`] one operation on one resource, from any host.
#[must_use]
#[derive(Clone, Debug)]
pub struct Acl {
    pub(crate) resource: Resource,
    pub(crate) name: String,
    pub(crate) pattern: Pattern,
    pub(crate) principal: String,
    pub(crate) operation: RawOperation,
    pub(crate) permission: Permission,
}

impl Acl {
    pub fn topic(name: &str, operation: Operation) -> Self {
        Self::new(Resource::RD_KAFKA_RESOURCE_TOPIC, name, operation)
    }

    pub fn group(name: &str, operation: Operation) -> Self {
        Self::new(Resource::RD_KAFKA_RESOURCE_GROUP, name, operation)
    }

    pub fn transactional_id(name: &str, operation: Operation) -> Self {
        Self::new(Resource::RD_KAFKA_RESOURCE_TRANSACTIONAL_ID, name, operation)
    }

    pub fn cluster(operation: Operation) -> Self {
        Self::new(Resource::RD_KAFKA_RESOURCE_BROKER, "kafka-cluster", operation)
    }

    /// Covers every resource whose name starts with the one given.
    pub fn prefixed(self) -> Self {
        Self { pattern: Pattern::RD_KAFKA_RESOURCE_PATTERN_PREFIXED, ..self }
    }

    /// Denies the operation, whatever else allows it.
    pub fn deny(self) -> Self {
        Self { permission: Permission::RD_KAFKA_ACL_PERMISSION_TYPE_DENY, ..self }
    }

    fn new(resource: Resource, name: &str, operation: Operation) -> Self {
        let operation = match operation {
            Operation::All => RawOperation::RD_KAFKA_ACL_OPERATION_ALL,
            Operation::Read => RawOperation::RD_KAFKA_ACL_OPERATION_READ,
            Operation::Write => RawOperation::RD_KAFKA_ACL_OPERATION_WRITE,
            Operation::Create => RawOperation::RD_KAFKA_ACL_OPERATION_CREATE,
            Operation::Delete => RawOperation::RD_KAFKA_ACL_OPERATION_DELETE,
            Operation::Alter => RawOperation::RD_KAFKA_ACL_OPERATION_ALTER,
            Operation::Describe => RawOperation::RD_KAFKA_ACL_OPERATION_DESCRIBE,
            Operation::DescribeConfigs => RawOperation::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS,
            Operation::AlterConfigs => RawOperation::RD_KAFKA_ACL_OPERATION_ALTER_CONFIGS,
            Operation::IdempotentWrite => RawOperation::RD_KAFKA_ACL_OPERATION_IDEMPOTENT_WRITE,
        };
        Self {
            resource,
            name: name.to_owned(),
            pattern: Pattern::RD_KAFKA_RESOURCE_PATTERN_LITERAL,
            principal: format!("User:{USER}"),
            operation,
            permission: Permission::RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
        }
    }
}
