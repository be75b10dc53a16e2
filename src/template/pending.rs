//! What a plan has in place of a figure that only the run will give.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

/// Every expression that uses one is pending too. It reads `@EXPRESSION@`.
#[derive(Debug)]
struct Pending(Arc<str>);

impl Object for Pending {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "@{}@", self.0)
    }
}

pub fn pending(expression: impl Into<Arc<str>>) -> Value {
    Value::from_object(Pending(expression.into()))
}

pub fn is_pending(value: &Value) -> bool {
    value.downcast_object_ref::<Pending>().is_some()
}
