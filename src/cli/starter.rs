//! `setup config`: a config for what is attached now. It opens no port, and starts no adb server.

use anyhow::Result;
use dutbroker_actors::phone::attached_serials;
use dutbroker_actors::registry::FarmSpec;
use dutbroker_actors::transport::UsbSelector;
use dutbroker_actors::uart::Discovered;
use toml::Value;

const HEAD: &str = "\
# Made by `dutbroker setup config`. Give each device the name that people know it by.
# Each [[uart]] is opened when the broker starts, which resets some boards.
# To let devices be changed, put `allow_write = true` above the first table.
";

fn uart(port: &Discovered, all: &[Discovered]) -> Result<String> {
    let adapters: Vec<_> = all.iter().filter_map(|port| Some((port.node.clone(), port.usb.clone()?))).collect();
    let place = match &port.usb {
        // It finds the adapter again whatever number it gets.
        Some(usb) => format!(
            "usb = {}  # {:?}",
            Value::try_from(UsbSelector::following(usb, &adapters))?,
            usb.product.as_deref().unwrap_or_default()
        ),
        None => format!("path = {}", Value::from(&*port.path.to_string_lossy())),
    };
    Ok(format!("\n[[uart]]\nname = \"{}\"\n{place}\nbaud_rate = 115200\n", port.name))
}

pub async fn config(farm: &FarmSpec) -> Result<String> {
    let ports = farm.allowed.present();
    let uarts = ports.iter().map(|port| uart(port, &ports)).collect::<Result<String>>()?;
    let serials = attached_serials(&farm.adb).await.unwrap_or_else(|error| {
        eprintln!("dutbroker: no phones are listed. {}", error.message);
        Vec::new()
    });
    let phone = |(index, serial): (usize, &String)| {
        format!("\n[[phone]]\nname = \"phone-{}\"\nserial = {}\n", index + 1, Value::from(&**serial))
    };
    eprintln!("dutbroker: found {} serial ports and {} phones", ports.len(), serials.len());
    Ok(format!("{HEAD}{uarts}{}", serials.iter().enumerate().map(phone).collect::<String>()))
}
