//! Declaring messages.

/// Declares structs as protobuf's JSON has them: an `Option` or a `Vec` may be missing, and is left
/// out when it is empty. Every other field is required. Fields are as visible as their struct.
macro_rules! message {
    ($($(#[$meta:meta])* $visibility:vis struct $name:ident { $($fields:tt)* })+) => {
        $(message!(@fields [$(#[$meta])* $visibility struct $name] [$visibility] [] $($fields)*);)+
    };
    (@fields [$($head:tt)*] [$visibility:vis] [$($done:tt)*]) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        $($head)* { $($done)* }
    };
    (@fields $head:tt [$visibility:vis] [$($done:tt)*]
        $(#[$meta:meta])* $field:ident: Option<$type:ty> $(, $($rest:tt)*)?) => {
        message!(@fields $head [$visibility] [
            $($done)* $(#[$meta])* #[serde(skip_serializing_if = "Option::is_none")]
            $visibility $field: Option<$type>,
        ] $($($rest)*)?);
    };
    (@fields $head:tt [$visibility:vis] [$($done:tt)*]
        $(#[$meta:meta])* $field:ident: Vec<$type:ty> $(, $($rest:tt)*)?) => {
        message!(@fields $head [$visibility] [
            $($done)* $(#[$meta])* #[serde(default, skip_serializing_if = "Vec::is_empty")]
            $visibility $field: Vec<$type>,
        ] $($($rest)*)?);
    };
    (@fields $head:tt [$visibility:vis] [$($done:tt)*]
        $(#[$meta:meta])* $field:ident: $type:ty $(, $($rest:tt)*)?) => {
        message!(@fields $head [$visibility] [$($done)* $(#[$meta])* $visibility $field: $type,] $($($rest)*)?);
    };
}

/// Declares enums that are `{"type":"DO_IT","do_it":{...}}` on the wire. Only
/// [`decode`](super::decode) reads that form.
macro_rules! tagged {
    ($($(#[$meta:meta])* $visibility:vis enum $name:ident { $($variants:tt)* })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(remote = "Self", rename_all = "SCREAMING_SNAKE_CASE")]
        $visibility enum $name { $($variants)* }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                $crate::mesos::json::retag(Self::serialize(self, serde_json::value::Serializer), out)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                Self::deserialize(input)
            }
        }
    )+};
}
