# Blue, yellow and orange instead of green and red.
name: colour-blind
dark: true
primary: "#c9b8f0"
accent: "#e6e6e6"
foreground: "#dcdcdc"
background: "#15171a"
surface: "#23262b"
success: "#56b4e9"
warning: "#f0e442"
error: "#ff8a3d"
