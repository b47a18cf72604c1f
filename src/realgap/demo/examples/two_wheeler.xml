<mujoco model="two_wheeler">
  <!-- A 1.3 kg robot, 26 cm tall, that balances on two geared motors. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.0003" damping="0.0005" frictionloss="0.005"/>
    <velocity kv="0.05" ctrlrange="-45 45" forcerange="-0.4 0.4"/>
    <default class="tyre">
      <geom type="cylinder" size="0.045 0.012" zaxis="0 1 0" mass="0.06" rgba="0.2 0.2 0.2 1"/>
    </default>
  </default>
  <worldbody>
    <body name="frame" pos="0 0 0.045">
      <freejoint/>
      <geom name="motors" type="capsule" size="0.018" fromto="0 -0.06 0 0 0.06 0" mass="0.35"/>
      <geom name="shelves" type="box" size="0.025 0.07 0.08" pos="0 0 0.1" mass="0.4"/>
      <geom name="battery" type="box" size="0.02 0.055 0.018" pos="0 0 0.198" mass="0.43"/>
      <body name="left_wheel" pos="0 0.095 0">
        <joint name="left"/>
        <geom name="left_tyre" class="tyre"/>
      </body>
      <body name="right_wheel" pos="0 -0.095 0">
        <joint name="right"/>
        <geom name="right_tyre" class="tyre"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="left"/>
    <velocity joint="right"/>
  </actuator>
</mujoco>
