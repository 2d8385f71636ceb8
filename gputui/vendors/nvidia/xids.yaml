# Xid errors. The numbers, their meaning and the first action follow NVIDIA's Xid catalogue.
# fault: application, card, driver, link or unclear. action: none, application, reset, reboot or service.
- {xids: [8], fault: unclear, action: application, means: the GPU stopped processing}
- {xids: [11, 25, 32], fault: application, action: application, means: an invalid command stream}
- {xids: [13], fault: application, action: application, means: an exception in the graphics engine}
- {xids: [31], fault: application, action: application, means: a page fault in GPU memory}
- {xids: [37, 38], fault: driver, action: none, means: an error in the driver's firmware}
- xids: [39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135]
  fault: unclear
  action: application
  means: an error in a copy engine
- {xids: [43], fault: application, action: none, means: an application was stopped after its own fault}
- {xids: [44], fault: unclear, action: none, means: a fault during a context switch}
- {xids: [45], fault: application, action: none, means: a clean-up after an application was ended}
- {xids: [46], fault: driver, action: reset, means: the GPU stopped processing}
- {xids: [48, 171, 172], fault: card, action: reset, means: a double-bit memory error}
- {xids: [54], fault: card, action: service, means: the card's power cable is not connected}
- xids: [60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139]
  fault: unclear
  action: application
  means: an error in a video or image engine
- {xids: [62], fault: card, action: reset, means: an internal microcontroller halted}
- {xids: [63], fault: card, action: none, means: a memory row is being remapped}
- {xids: [64], fault: card, action: reset, means: a memory row could not be remapped}
- {xids: [66, 67], fault: driver, action: none, means: an illegal access by the driver}
- {xids: [69], fault: application, action: application, means: a class error in the graphics engine}
- {xids: [74, 144, 145, 146, 147, 148, 149, 150, 155], fault: link, action: reset, means: an NVLink error}
- {xids: [78], fault: driver, action: service, means: the vGPU's guest and host drivers do not match}
- {xids: [79], fault: card, action: reboot, means: the GPU has fallen off the bus}
- {xids: [80], fault: unclear, action: application, means: corrupted data was sent to the GPU}
- {xids: [92], fault: card, action: none, means: a high rate of corrected memory errors}
- {xids: [93], fault: card, action: none, means: the infoROM is past its wear limit}
- {xids: [94], fault: card, action: application, means: a memory error that hit one application only}
- {xids: [95], fault: card, action: reset, means: a memory error that was not contained}
- {xids: [106, 107], fault: driver, action: none, means: a test message}
- {xids: [109], fault: unclear, action: reset, means: a context switch timed out}
- {xids: [110], fault: card, action: reset, means: a security fault}
- {xids: [119], fault: driver, action: reset, means: the card's GSP firmware did not answer in time}
- {xids: [120], fault: driver, action: reset, means: an error in the card's GSP firmware}
- {xids: [121], fault: link, action: none, means: a corrected error on the link to the CPU}
- {xids: [136], fault: link, action: reset, means: a link could not be trained}
- {xids: [137], fault: application, action: none, means: an illegal access to a peer over NVLink}
- {xids: [140], fault: card, action: reset, means: a memory error that could not be recovered}
- {xids: [143], fault: card, action: reset, means: the GPU could not be initialised}
- {xids: [151], fault: driver, action: reboot, means: a key rotation failed}
- {xids: [154], fault: unclear, action: reset, means: the driver asks for a recovery after another Xid}
- {xids: [156], fault: card, action: reset, means: a part of the card is being retired}
- {xids: [157, 160, 161], fault: card, action: none, means: "a part of the card was retired, or could not be"}
- {xids: [158], fault: card, action: reset, means: a fatal timeout}
