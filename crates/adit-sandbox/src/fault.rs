//! The ways in which a test can make an API call go wrong.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Not carried out, and answered with this status and error name.
    Refuse(u16, &'static str),
    /// Received and not carried out.
    Before(Break),
    /// Carried out, and the reply is lost.
    After(Break),
    /// Carried out this much later, even if the caller has gone by then.
    Late(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    Close,
    Reset,
    /// No answer, ever.
    Hang,
    /// An HTTP 500.
    InternalError,
}
